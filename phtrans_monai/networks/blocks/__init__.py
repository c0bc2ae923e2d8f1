"""Parts of the networks. Those of PHTrans and Swin-UNet serve two and three dimensions, the others two.

A *map* has the shape (batch, channels, *grid) and *tokens* have the shape (batch, *grid, channels). In channels-last
memory each is a view of the other.
"""
