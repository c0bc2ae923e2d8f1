"""Starting Swin-UNet and BiUNet from encoders that were trained on ImageNet."""

import math
import re
from pathlib import Path

from torch import Tensor, nn

from ..base.errors import UserError
from .biunet import BiUNet
from .importers import convert_biformer, convert_swin
from .resizing import resize_kernel, resize_position_table
from .swin_unet import SwinUNet
from .weights import State, load_strictly, read_state

SWIN_TINY = "timm/swin_tiny_patch4_window7_224.ms_in1k"


def load_imagenet(network: nn.Module, source: str | Path = SWIN_TINY) -> str:
    """Load ImageNet weights into the encoder, and return a report for the user.

    Args:
        network: A Swin-UNet or a BiUNet.
        source: For Swin-UNet, a file in timm's or Microsoft's layout, or a name on Hugging Face. For BiUNet, the file
            of a BiFormer classifier in its authors' layout.
    """
    if isinstance(network, SwinUNet):
        loaded = _from_swin(network, _read_swin(source))
    elif isinstance(network, BiUNet):
        loaded = _from_biformer(network, _read_biformer(source))
    else:
        raise UserError(
            f"There are ImageNet weights for Swin-UNet and BiUNet, but none for {type(network).__name__}. "
            "Leave out `pretrained`, or start from an earlier model with `init_from`."
        )
    load_strictly(network, network.state_dict() | loaded, source)
    sizes = {key: parameter.numel() for key, parameter in network.named_parameters()}
    fresh = {key: size for key, size in sizes.items() if key not in loaded}
    parts = dict.fromkeys(re.sub(r"\.\d+", "", key).rpartition(".")[0] for key in fresh)
    return (
        f"Loaded {sum(sizes.values()) - sum(fresh.values()):,} parameters from {source}; "
        f"{sum(fresh.values()):,} start fresh, in {', '.join(parts)}."
    )


def _from_biformer(network: BiUNet, imagenet: State) -> State:
    """The encoder's tensors, adapted to the network's input channels."""
    own, first = network.state_dict(), "downs.0.0.weight"
    loaded = {key: tensor for key, tensor in imagenet.items() if key in own}
    return loaded | {first: resize_kernel(loaded[first], own[first].shape)}


def _read_biformer(source: str | Path) -> State:
    state = read_state(source) if Path(source).is_file() else {}
    if "downsample_layers.0.0.weight" not in state or "stages.0.0.attn.qkv.qkv.weight" not in state:
        raise UserError(
            f"{source} is not a file with BiFormer's weights. Download them from github.com/rayleizhu/BiFormer, "
            "such as biformer_tiny_in1k.pth, and give the file's path as `pretrained`."
        )
    return convert_biformer(state)


def _from_swin(network: SwinUNet, imagenet: State) -> State:
    """The encoder's tensors and, as in the paper, its blocks again for the decoder stages of the same size."""
    loaded = {}
    for key, tensor in network.state_dict().items():
        origin = re.sub(r"^decoder\.(\d+)\.blocks", lambda j: f"encoder.{len(network.decoder) - 1 - int(j[1])}", key)
        if origin in imagenet and (key.split(".")[0] != "encoder_norm" or imagenet[origin].shape == tensor.shape):
            loaded[key] = _fit(imagenet[origin], key, network)
    return loaded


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
