"""Starting Swin-UNet from a Swin Transformer that was trained on ImageNet."""

import math
import re
from pathlib import Path

from torch import Tensor

from ..base.errors import UserError
from .importers import convert_swin
from .resizing import resize_kernel, resize_position_table
from .swin_unet import SwinUNet
from .weights import State, load_strictly, read_state

SWIN_TINY = "timm/swin_tiny_patch4_window7_224.ms_in1k"


def load_imagenet(network: SwinUNet, source: str | Path = SWIN_TINY) -> str:
    """Load the encoder and, as the paper does, copy its blocks to the decoder stages of the same size.

    `source` is a file in timm's or Microsoft's layout, or a name on Hugging Face. Returns a report.
    """
    imagenet, own = _read_swin(source), network.state_dict()
    loaded = {}
    for key, tensor in own.items():
        origin = re.sub(r"^decoder\.(\d+)\.blocks", lambda j: f"encoder.{len(network.decoder) - 1 - int(j[1])}", key)
        if origin in imagenet and (key.split(".")[0] != "encoder_norm" or imagenet[origin].shape == tensor.shape):
            loaded[key] = _fit(imagenet[origin], key, network)
    load_strictly(network, own | loaded, source)
    fresh = [key for key in own if key not in loaded]
    parts = dict.fromkeys(re.sub(r"\.\d+", "", key).rpartition(".")[0] for key in fresh)
    return (
        f"Loaded {sum(tensor.numel() for tensor in loaded.values()):,} parameters from {source}; "
        f"{sum(own[key].numel() for key in fresh):,} start fresh, in {', '.join(parts)}."
    )


def _fit(tensor: Tensor, key: str, network: SwinUNet) -> Tensor:
    """Adapt a tensor to the network's window, patch, input channels and strides."""
    shape = network.get_parameter(key).shape
    if key.endswith("position_table"):
        return resize_position_table(tensor, shape)
    if key == "downs.0.conv.weight":
        return resize_kernel(tensor, shape)
    if merge := re.match(r"downs\.[1-9]", key):
        stride: list[int] = network.get_submodule(merge[0]).stride  # type: ignore[assignment]
        kernel = tensor.reshape(-1, 2, 2, tensor.shape[-1] // 4).movedim(-1, 1)
        kernel = resize_kernel(kernel, (*kernel.shape[:2], *stride)).movedim(1, -1).flatten(1)
        return kernel[0] * math.prod(stride) / 4 if ".norm." in key else kernel  # A norm keeps its mean, not its sum.
    return tensor


def _read_swin(source: str | Path) -> State:
    is_name = re.fullmatch(r"[\w-]+/[\w.-]+", str(source)) and Path(source).suffix not in (
        ".safetensors",
        ".pth",
        ".pt",
    )
    state = read_state(_download(str(source)) if is_name and not Path(source).exists() else source)
    if "patch_embed.proj.weight" not in state or "layers.0.blocks.0.attn.relative_position_bias_table" not in state:
        raise UserError(f"{source} is not a Swin Transformer in timm's or Microsoft's layout. Try {SWIN_TINY}.")
    if "layers.0.downsample.reduction.weight" not in state:  # timm keeps each merge in the following stage.
        state = {re.sub(r"\d+(?=\.downsample)", lambda i: str(int(i[0]) - 1), key): state[key] for key in state}
    return convert_swin(state)


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except Exception as error:  # The hub and its HTTP client share no base class.
        raise UserError(
            f"Cannot download {name} from Hugging Face ({type(error).__name__}). To work offline, fetch "
            f"https://huggingface.co/{name}/resolve/main/model.safetensors elsewhere and "
            "give its path as `pretrained`: --pretrained FILE to monai.bundle, or --set pretrained=FILE to phtrans."
        ) from error
