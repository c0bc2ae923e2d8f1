"""Networks, which take tensors and return logits, and the loading of their weights."""

from .axial_transunet import AxialTransUNet
from .biunet import BiUNet
from .importers import convert_authors, load_imported
from .pdau_net import PDAUNet
from .phtrans import PHTrans
from .pretrained import SWIN_TINY, load_imagenet
from .swin_unet import SwinUNet
from .tracing import output_layers, validate_network
from .transfer import transfer
from .unet import UNet
from .weights import load_strictly, read_state

__all__ = [
    "SWIN_TINY",
    "AxialTransUNet",
    "BiUNet",
    "PDAUNet",
    "PHTrans",
    "SwinUNet",
    "UNet",
    "convert_authors",
    "load_imagenet",
    "load_imported",
    "load_strictly",
    "output_layers",
    "read_state",
    "transfer",
    "validate_network",
]
