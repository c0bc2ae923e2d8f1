"""Importing nnU-Net's models, against its method written out with scipy, scikit-image and plain PyTorch."""

import json
import os
import shutil
from itertools import product

import nibabel
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from skimage.transform import resize

import phtrans_monai as p
from phtrans_monai.jobs.import_nnunet import import_nnunet

WIDTHS = [4, 6, 6]
CT = {"percentile_00_5": -90.0, "percentile_99_5": 160.0, "mean": 30.0, "std": 50.0, "min": -40.0, "max": 200.0}
UNETS = "dynamic_network_architectures.architectures.unet."


class Network:
    """nnU-Net's U-Net as a function of named tensors, each of which is drawn at random when it is first used."""

    def __init__(self, kernels, strides, residual, outputs, seed):
        self.kernels, self.strides, self.residual, self.outputs = kernels, strides, residual, outputs
        self.state, self.random, self.dims = {}, torch.Generator().manual_seed(seed), len(kernels[0])

    def tensor(self, name, *shape):
        return self.state.setdefault(name, torch.randn(shape, generator=self.random))

    def conv(self, name, x, width, kernel, stride=1, bias=True):
        weight = self.tensor(f"{name}.weight", width, x.shape[1], *kernel)
        offset = self.tensor(f"{name}.bias", width) if bias else None
        return getattr(F, f"conv{self.dims}d")(x, weight, offset, stride, [size // 2 for size in kernel])

    def unit(self, name, x, width, kernel, stride=1, bias=True):
        x = self.conv(f"{name}.conv", x, width, kernel, stride, bias)
        self.state[f"{name}.all_modules.0.weight"] = self.state[f"{name}.conv.weight"]
        return F.instance_norm(x, None, None, *(self.tensor(f"{name}.norm.{key}", width) for key in ("weight", "bias")))

    def stack(self, name, x, count, width, kernel, stride=1):
        for index in range(count):
            x = F.leaky_relu(self.unit(f"{name}.convs.{index}", x, width, kernel, 1 if index else stride))
        return x

    def block(self, name, x, width, kernel, stride):
        inner = F.leaky_relu(self.unit(f"{name}.conv1", x, width, kernel, stride))
        x = getattr(F, f"avg_pool{self.dims}d")(x, stride)
        if x.shape[1] != width:
            x = self.unit(f"{name}.skip.1", x, width, [1] * self.dims, bias=False)
        return F.leaky_relu(x + self.unit(f"{name}.conv2", inner, width, kernel))

    def __call__(self, x):
        x, skips = self.stack("encoder.stem", x, 1, WIDTHS[0], self.kernels[0]) if self.residual else x, []
        for stage, (width, kernel, stride) in enumerate(zip(WIDTHS, self.kernels, self.strides, strict=True)):
            for index in range(1 + stage) if self.residual else ():
                x = self.block(f"encoder.stages.{stage}.blocks.{index}", x, width, kernel, 1 if index else stride)
            skips.append(
                x := x if self.residual else self.stack(f"encoder.stages.{stage}.0", x, 2, width, kernel, stride)
            )
        for index, stage in enumerate([1, 0]):
            name, stride, width = f"decoder.transpconvs.{index}", self.strides[stage + 1], WIDTHS[stage]
            up = self.tensor(f"{name}.weight", x.shape[1], width, *stride), self.tensor(f"{name}.bias", width)
            x = torch.cat([getattr(F, f"conv_transpose{self.dims}d")(x, *up, stride), skips[stage]], 1)
            x = self.stack(f"decoder.stages.{index}", x, 2 - self.residual, width, self.kernels[stage])
            logits = self.conv(f"decoder.seg_layers.{index}", x, self.outputs, [1] * self.dims)
        return logits


def write_model(folder, patch, spacing, schemes, labels, *, residual=False, old=False, folds=(0,), **plans):
    """Write a results folder, and return the network of each fold."""
    dims, regions = len(patch), "regions_class_order" in labels
    kernels, strides = (
        [row[-dims:] for row in rows] for rows in ([[1, 3, 3], [3] * 3, [3] * 3], [[1] * 3, [1, 2, 2], [2] * 3])
    )
    kind, depths = ("ResidualEncoderUNet", [1, 2, 3]) if residual else ("PlainConvUNet", [2, 2, 2])
    decoder = {"n_conv_per_stage_decoder": [2 - residual] * 2}
    arguments = {
        "features_per_stage": WIDTHS,
        "kernel_sizes": kernels,
        "strides": strides,
        "conv_bias": True,
        **decoder,
    }
    arguments |= {"n_blocks_per_stage" if residual else "n_conv_per_stage": depths, "nonlin": "torch.nn.LeakyReLU"}
    architecture = {"architecture": {"network_class_name": UNETS + kind, "arch_kwargs": arguments}}
    if old:
        architecture = {"UNet_class_name": kind, "UNet_base_num_features": 4, "unet_max_num_features": 6, **decoder}
        architecture |= {
            "n_conv_per_stage_encoder": depths,
            "conv_kernel_sizes": kernels,
            "pool_op_kernel_sizes": strides,
        }
    base = {"batch_size": 2, "patch_size": patch, "normalization_schemes": schemes, "use_mask_for_norm": [True] * 3}
    plans = {
        "dataset_name": "Dataset001_Balls",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {"0": CT},
        "configurations": {"base": base | architecture, "own": {"inherits_from": "base", "spacing": spacing}},
    } | plans
    folder.mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(labels))
    networks = [
        Network(kernels, strides, residual, len(labels["labels"]) - regions, seed) for seed in range(len(folds))
    ]
    for fold, network in zip(folds, networks, strict=True):
        network(torch.zeros(1, len(schemes), *patch))
        twice = {f"decoder.{key}": tensor for key, tensor in network.state.items() if key.startswith("encoder")}
        content = {"network_weights": network.state | twice, "init_args": {"configuration": "own"}}
        content |= {
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": (0, 1),
            "_best_ema": np.float32(1),
        }
        (folder / f"fold_{fold}").mkdir()
        torch.save(content, folder / f"fold_{fold}/checkpoint_final.pth")
    return networks


def resized(channels, shape, order):
    """Each thick slice is resized on its own, and then the nearest is taken."""
    planes = np.array(
        [
            [resize(np.float64(plane), shape[1:], order, "edge", anti_aliasing=False) for plane in each]
            for each in channels
        ]
    )
    places = planes.shape[1] / shape[0] * (np.arange(shape[0]) + 0.5) - 0.5
    return np.float32(planes[:, ndimage.map_coordinates(np.arange(planes.shape[1]), [places], order=0, mode="nearest")])


def blended(network, image, patch):
    """Every side of the image is at least that of the patch."""
    size = [1] * (3 - len(patch)) + patch
    bell = np.ones(size, np.float32)
    for axis, offsets in enumerate(np.indices(size)):
        bell *= np.exp(-0.5 * ((offsets - size[axis] // 2) / (size[axis] / 8)) ** 2)
    rooms = np.subtract(image.shape[1:], size)
    starts = [
        np.linspace(0, room, int(np.ceil(room / max(1, side / 2))) + 1).round()
        for room, side in zip(rooms, size, strict=True)
    ]
    total, weights = np.zeros((network.outputs, *image.shape[1:])), np.zeros(image.shape[1:])
    for corner in product(*starts):
        box = tuple(slice(int(start), int(start) + side) for start, side in zip(corner, size, strict=True))
        total[:, *box] += bell * network(torch.tensor(image[:, *box]).reshape(1, -1, *patch)).numpy().reshape(-1, *size)
        weights[box] += bell
    return total / weights


LABELS = {"labels": {"background": 0, "$b": 2, "a": 1}, "licence": "CC BY 4.0"}
REGIONS = {"labels": {"background": 0, "whole": [1, 2], "core": 1}, "regions_class_order": [2, 1]}
SCHEMES = ["CTNormalization", "ZScoreNormalization"]


@pytest.mark.parametrize(
    ("patch", "labels", "options"),
    [
        ([8, 16, 16], LABELS, {"folds": (0, 3), "transpose_forward": [2, 0, 1]}),
        ([8, 16, 16], REGIONS, {"residual": True, "image_reader_writer": "NibabelIOWithReorient"}),
        ([16, 16], LABELS, {"old": True, "folds": ["all"]}),
    ],
)
def test_masks_are_those_of_nnunets_method(tmp_path, save, patch, labels, options):
    spacing = [3.0, 0.9, 0.9][-len(patch) :]
    networks = write_model(tmp_path / "model", patch, spacing, SCHEMES, labels, **options)
    core = np.float32(ndimage.gaussian_filter(np.random.default_rng(0).normal(40, 400, (2, 15, 30, 26)), [0, 0, 1, 1]))
    core[:, 3:6, 9:14, 9:14] = core[:, :, :4, :4] = 0  # a hole, which counts as inside, and a corner, which does not
    inside = ndimage.binary_fill_holes(core.any(axis=0))
    image = np.stack(
        [(core[0].clip(-90, 160) - 30) / 50, inside * (core[1] - core[1][inside].mean()) / core[1][inside].std()]
    )
    image = resized(image, (11 if len(patch) == 3 else 15, 23, 20), 3)
    logits = resized(np.mean([blended(network, image, patch) for network in networks], axis=0), core.shape[1:], 1)
    expected = np.select([logits[1] > 0, logits[0] > 0], [1, 2]) if labels is REGIONS else logits.argmax(axis=0)

    axes = np.argsort(options.get("transpose_forward", [0, 1, 2]))[::-1]
    sign = -1 if "image_reader_writer" in options else 1

    def stored(array):
        return np.pad(array, 2).transpose(axes)[::sign]

    affine = np.diag([*np.array([2.2, 0.7, 0.7])[axes] * [-1, 1, 1], 1])
    paths = [save(tmp_path / f"a_000{index}.nii", stored(channel), affine) for index, channel in enumerate(core)]
    mask = p.Segmenter(import_nnunet(tmp_path / "model", tmp_path / "bundle"), amp=False)(paths)
    assert np.bincount(expected.ravel()).min() > 50
    assert np.count_nonzero(mask != stored(expected)) <= 1  # a tie may fall either way


@pytest.mark.parametrize(("schemes", "scale"), [(["RGBTo01Normalization"] * 3, 1), (["NoNormalization"], 257)])
def test_pictures_reach_the_network_as_nnunet_reads_them(tmp_path, schemes, scale):
    plans = {"image_reader_writer": "NaturalImage2DIO"}
    plans["foreground_intensity_properties_per_channel"] = {"0": {"max": 255 * scale}}
    write_model(tmp_path / "model", [16, 16], [1, 1], schemes, LABELS, **plans)
    pixels = np.random.default_rng(0).integers(1, 256, (20, 17, len(schemes))) * scale
    Image.fromarray(pixels.squeeze().astype(np.uint8 if scale == 1 else np.uint16)).save(tmp_path / "a.png")
    image = p.Segmenter(import_nnunet(tmp_path / "model", tmp_path / "bundle")).preprocessing(
        {"image": tmp_path / "a.png"}
    )
    np.testing.assert_allclose(image["image"][:, 0], np.moveaxis(pixels, -1, 0) / (255 if scale == 1 else 1), rtol=1e-5)


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "results/Dataset001_Balls/nnUNetTrainer__nnUNetPlans__own"
    write_model(folder, [8, 16, 16], [1.2, 1, 1], ["RescaleTo01Normalization"], LABELS)
    return folder


def test_a_zip_gives_a_bundle_that_predicts_and_fine_tunes(tmp_path, model, make_balls):
    shutil.copytree(model, model.with_name("nnUNetTrainer__nnUNetPlans__2d"))
    archive = shutil.make_archive(tmp_path / "exported", "zip", tmp_path / "results")
    with pytest.raises(p.UserError, match=r"__2d, .*__own\. .*--configuration"):
        import_nnunet(archive, tmp_path / "bundle")
    bundle, data = import_nnunet(archive, tmp_path / "bundle", configuration="own"), make_balls(tmp_path / "data", 3)
    p.predict(bundle, data / "images/ball0.nii.gz", tmp_path / "masks", mirror=True, probabilities=True)
    mask, maps = (nibabel.load(tmp_path / f"masks/{name}ball0.nii.gz").get_fdata() for name in ("", "probabilities/"))
    assert np.mean(mask == maps.argmax(axis=-1)) > 0.999

    before = torch.load(bundle / "models/model.pt")
    p.train(bundle, dataset_dir=data, init_from=bundle, epochs=1, steps_per_epoch=1)
    steps = [(tensor - before[key]).abs().max() for key, tensor in torch.load(bundle / "models/model.pt").items()]
    assert 0 < max(steps) < 0.1
    assert {"licence": "CC BY 4.0"} in json.loads((bundle / "models/resolved.json").read_text())["data_terms"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"inherits_from"', '"previous_stage": "3d_lowres", "inherits_from"', "cascade.*3d_lowres"),
        ('"inherits_from"', '"resampling_fn_data": "my_resampler", "inherits_from"', "my_resampler"),
        ("PlainConvUNet", "Primus", "Primus"),
        ("LeakyReLU", "GELU", "GELU"),
        ("SimpleITKIO", "MyIO", "MyIO"),
        ("RescaleTo01", "Fancy", "FancyNormalization"),
        ("[4, 6, 6]", "[4, 6, 8]", "fold_0.* do not fit"),
        ("[4, 6, 6]", '"$[4, 6, 6]"', "not as nnU-Net v2 writes it"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(tmp_path, model, old, new, message):
    (model / "plans.json").write_text((model / "plans.json").read_text().replace(old, new))
    with pytest.raises(p.UserError, match=message):
        import_nnunet(model, tmp_path / "bundle")
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_a_checkpoint_with_other_objects_than_tensors_is_refused(tmp_path, model):
    torch.save({"network_weights": os.getcwd}, model / "fold_0/checkpoint_final.pth")
    with pytest.raises(p.UserError, match="could run code"):
        import_nnunet(model, tmp_path / "bundle")
