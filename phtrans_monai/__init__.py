"""Transformer segmentation of medical images as MONAI bundles."""
