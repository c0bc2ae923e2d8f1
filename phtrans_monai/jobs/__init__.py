"""One module for each command. Their functions are also the Python API."""
