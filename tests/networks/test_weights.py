import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from phtrans_monai.base.errors import DamagedFile, UserError
from phtrans_monai.networks import (
    AxialTransUNet,
    BiUNet,
    PDAUNet,
    PHTrans,
    SwinUNet,
    load_strictly,
    read_state,
    transfer,
)
from phtrans_monai.networks.resizing import resize_position_table

phtrans = partial(PHTrans, 2, img_size=16, channels=[4, 8], strides=[2], kernels=[3, 3], heads=[2], window=4)
swin_unet = partial(SwinUNet, 2, img_size=16, patch_size=2, embed_dim=4, depths=[2, 2], heads=[1, 2], window=4)
biunet = partial(BiUNet, 2, img_size=16, channels=[4, 8], depths=[1, 1], heads=[1, 2], top_k=[2], regions=2)
axial = partial(AxialTransUNet, 2, img_size=16, channels=[4, 8], depths=[1], decoder_channels=[4], axial_channels=16)
pdau_net = partial(PDAUNet, 2, img_size=16, channels=[4, 8, 8])
STATE = {"weight": torch.arange(3.0)}


@pytest.mark.parametrize("content", [STATE, {"model": STATE}, {"state_dict": {"module.weight": STATE["weight"]}}])
def test_unwraps(content, tmp_path):
    torch.save(content, tmp_path / "a.pth")
    torch.testing.assert_close(read_state(tmp_path / "a.pth"), STATE)


def test_reads_safetensors(tmp_path):
    save_file(STATE, tmp_path / "a.safetensors")
    torch.testing.assert_close(read_state(tmp_path / "a.safetensors"), STATE)


@pytest.mark.parametrize("module", [b"numpy._core", b"numpy.core"])
def test_reads_numpy_scalars_of_either_numpy(module, tmp_path):
    torch.save({"state_dict": STATE, "plot_stuff": [np.float64(1), np.float32(2), np.int64(3)]}, tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", module))
    torch.testing.assert_close(read_state(tmp_path / "old"), STATE)


def test_never_runs_pickled_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    torch.save({"state_dict": STATE, "extra": Trap()}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="could run code"):
        read_state(tmp_path / "a.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["absent.pt", "empty.pt", "cut.pt", "text.pt", "text.safetensors", "tensor.pt"])
def test_unusable_files_are_named(name, tmp_path):
    torch.save(torch.zeros(3), tmp_path / "tensor.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "tensor.pt").read_bytes()[:200])
    (tmp_path / "empty.pt").touch()
    for text in ("text.pt", "text.safetensors"):
        (tmp_path / text).write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=name):
        read_state(tmp_path / name)


@pytest.mark.parametrize("start", [0, 100_000, -16_384])
def test_a_zeroed_stretch_is_found_anywhere(tmp_path, start):
    torch.save({"weight": torch.ones(50_000)}, tmp_path / "model.pt")
    content = np.fromfile(tmp_path / "model.pt", np.uint8)
    content[start:][:16_384] = 0
    content.tofile(tmp_path / "model.pt")
    with pytest.raises(DamagedFile, match=r"model\.pt is damaged"):
        read_state(tmp_path / "model.pt")


def test_reads_checkpoints_from_before_the_zip_format(tmp_path):
    torch.save(STATE, tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_state(tmp_path / "a.pth"), STATE)


def test_strict_loading_names_each_kind_of_misfit():
    with pytest.raises(UserError, match=r"(?s)a\.pt.*missing.*bias.*unexpected.*extra.*\[3\] instead of \[2, 2\]"):
        load_strictly(torch.nn.Linear(2, 2), STATE | {"extra": torch.zeros(1)}, "a.pt")


@pytest.mark.parametrize("build", [phtrans, swin_unet, biunet, axial, pdau_net])
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 2)])
def test_transfer_to_other_channels_keeps_the_answer_for_grey_images(build, before, after):
    supervised = {"deep_supervision": 1} if build in (phtrans, swin_unet) else {}
    old, new = build(before, 2, **supervised).eval(), build(after, 2).eval()
    transfer(new, old.state_dict())
    grey = torch.randn(1, 1, 16, 16)
    torch.testing.assert_close(new(grey.repeat(1, after, 1, 1)), old(grey.repeat(1, before, 1, 1)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("build", [phtrans, swin_unet])
def test_transfer_to_other_classes_and_windows(build):
    new = build(1, 5, window=[2, 6], deep_supervision=1)
    assert "2 output layers start fresh" in transfer(new, build(1, 2).state_dict())


@pytest.mark.parametrize(("build", "layers"), [(biunet, 1), (axial, 1), (pdau_net, 2)])
@pytest.mark.parametrize("size", [8, 32])
def test_transfer_to_other_classes_and_sizes(build, layers, size):
    assert f"{layers} output layers start fresh" in transfer(build(1, 5, img_size=size), build(1, 2).state_dict())


def test_transfer_refuses_another_architecture():
    with pytest.raises(UserError, match="do not fit"):
        transfer(phtrans(1, 2, channels=[4, 16]), phtrans(1, 2).state_dict())


def test_position_tables_grow_bicubically_and_shrink_to_their_centre():
    table = torch.randn(1, 3, 13, 13)
    grown = F.interpolate(table, size=(23, 23), mode="bicubic")
    torch.testing.assert_close(resize_position_table(table, grown.shape), grown)
    assert torch.equal(resize_position_table(table, (1, 3, 7, 13)), table[:, :, 3:10])
