"""A stored model: its record, its weights, and the migrations between formats."""
