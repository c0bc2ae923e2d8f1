"""The parts of an exported bundle: its configs, code, documents and network formats."""
