"""Sliding-window prediction and what follows it."""
