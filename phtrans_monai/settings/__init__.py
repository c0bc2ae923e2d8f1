"""The table of config ids, how their values are resolved, and the hook into a running MONAI workflow."""
