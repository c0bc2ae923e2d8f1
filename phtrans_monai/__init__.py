"""Transformer segmentation of medical images as MONAI bundles.

`__init__.pyi` lists the public names, which are the Python API and the `_target_`s of configs. Each is imported on
first use, so that a command loads only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
