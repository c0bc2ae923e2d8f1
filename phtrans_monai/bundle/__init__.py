"""Recipes, the bundle writer, and the whole jobs that bundles run."""
