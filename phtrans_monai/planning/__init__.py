"""What the data and the machine decide."""
