"""Errors, atomic writes, progress and overlays: what every other layer uses."""
