"""Parts shared by the networks, each for two and three dimensions.

A *map* has the shape (batch, channels, *grid) and *tokens* have the shape (batch, *grid, channels). In channels-last
memory each is a view of the other.
"""
