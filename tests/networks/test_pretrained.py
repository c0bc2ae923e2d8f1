import os
from functools import partial

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import SWIN_TINY, BiUNet, PDAUNet, SwinUNet, load_imagenet

tiny = partial(SwinUNet, out_channels=9, embed_dim=96, depths=[2] * 4, heads=[3, 6, 12, 24])
paper = partial(tiny, 2, 3, img_size=224, patch_size=4, window=7)


@pytest.fixture(scope="module")
def timm_file():
    try:
        return huggingface_hub.hf_hub_download(SWIN_TINY, "model.safetensors")
    except Exception as error:
        stop = pytest.fail if os.environ.get("PHTRANS_REQUIRE_TEST_DATA") else pytest.skip
        stop(f"cannot download {SWIN_TINY}: {error}")


def literal_swin(raw, image):
    """Swin-T with two blocks a stage on one image, from timm's tensors, its stored masks and indices included."""

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], raw[f"{name}.weight"], raw[f"{name}.bias"])

    def linear(x, name):
        return F.linear(x, raw[f"{name}.weight"], raw.get(f"{name}.bias"))

    x = F.conv2d(image, raw["patch_embed.proj.weight"], raw["patch_embed.proj.bias"], stride=4)[0].permute(1, 2, 0)
    x = norm(x, "patch_embed.norm")
    for stage in range(4):
        if stage:
            x = torch.cat([x[0::2, 0::2], x[1::2, 0::2], x[0::2, 1::2], x[1::2, 1::2]], -1)
            x = linear(norm(x, f"layers.{stage}.downsample.norm"), f"layers.{stage}.downsample.reduction")
        for block in range(2):
            name, n, shift = f"layers.{stage}.blocks.{block}", len(x) // 7, 3 * block * (stage < 3)
            y = norm(x, f"{name}.norm1").roll((-shift, -shift), (0, 1))
            y = y.view(n, 7, n, 7, -1).transpose(1, 2).reshape(n * n, 49, -1)
            q, k, v = linear(y, f"{name}.attn.qkv").view(n * n, 49, 3, -1, 32).permute(2, 0, 3, 1, 4)
            bias = raw[f"{name}.attn.relative_position_bias_table"][raw[f"{name}.attn.relative_position_index"]]
            scores = q @ k.mT / 32**0.5 + bias.permute(2, 0, 1) + (raw[f"{name}.attn_mask"][:, None] if shift else 0)
            y = linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), f"{name}.attn.proj")
            x = x + y.view(n, n, 7, 7, -1).transpose(1, 2).reshape(x.shape).roll((shift, shift), (0, 1))
            x = x + linear(F.gelu(linear(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")), f"{name}.mlp.fc2")
    return norm(x, "norm")


@torch.no_grad()
def encode(network, image):
    seen = []
    network.encoder_norm.register_forward_hook(lambda module, inputs, output: seen.append(output))
    network.eval()(image)
    return seen[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["timm", "microsoft"])
def test_the_encoder_is_the_pretrained_one(layout, timm_file, tmp_path):
    raw, source, network = load_file(timm_file), SWIN_TINY, paper()
    if layout == "microsoft":
        moved, source = raw, tmp_path / "swin.pth"
        for i in range(3):
            moved = {key.replace(f"{i + 1}.downsample", f"{i}.downsample"): value for key, value in moved.items()}
        torch.save({"model": moved}, source)
    assert "2,086,080 start fresh" in load_imagenet(network, source)
    image = torch.randn(1, 3, 224, 224)
    torch.testing.assert_close(encode(network, image), literal_swin(raw, image), atol=1e-3, rtol=0)
    for stage, blocks in zip(reversed(network.decoder), network.encoder[:3], strict=True):
        torch.testing.assert_close(stage.blocks.state_dict(), blocks.state_dict())


@pytest.mark.slow
def test_inflated_weights_see_a_stack_of_equal_slices_as_that_slice(timm_file):
    network = tiny(3, 1, img_size=[4, 224, 224], patch_size=[2, 4, 4], strides=[[1, 2, 2], 2, [1, 2, 2]], window=7)
    load_imagenet(network, timm_file)
    grey = torch.randn(1, 1, 224, 224)
    expected = literal_swin(load_file(timm_file), grey.repeat(1, 3, 1, 1))
    torch.testing.assert_close(encode(network, grey[:, :, None].repeat(1, 1, 4, 1, 1))[0], expected, atol=1e-3, rtol=0)


def test_other_patches_windows_and_fewer_stages_load(timm_file):
    network = tiny(2, 2, img_size=64, patch_size=2, window=8, depths=[2, 2], heads=[3, 6])
    assert "encoder_norm" in load_imagenet(network, timm_file)


def test_another_width_is_refused(timm_file):
    with pytest.raises(UserError, match="do not fit"):
        load_imagenet(paper(embed_dim=24), timm_file)


def test_a_failed_download_names_the_offline_way(monkeypatch):
    def fail(*args):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(UserError, match=r"offline.*model\.safetensors"):
        load_imagenet(paper(embed_dim=24), SWIN_TINY)
    with pytest.raises(UserError, match="no weights file"):
        load_imagenet(paper(embed_dim=24), "weights/swin.pth")


def test_biunet_takes_only_a_file_of_biformer(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    for source in (SWIN_TINY, tmp_path / "other.pth"):
        with pytest.raises(UserError, match="not a file with BiFormer's weights"):
            load_imagenet(BiUNet(2, 3, 2, 32, [4, 8], [1, 1], [1, 1], [1]), source)


def test_networks_without_imagenet_weights_say_so():
    with pytest.raises(UserError, match="none for PDAUNet"):
        load_imagenet(PDAUNet(2, 3, 2, 32, [4, 8]))
