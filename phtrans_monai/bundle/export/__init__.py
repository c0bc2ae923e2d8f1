"""Export: a trained bundle as a folder and a zip for the MONAI Model Zoo, which need nothing else of ours."""

from .assemble import export

__all__ = ["export"]
