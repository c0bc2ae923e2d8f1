# nnU-Net v1's plan for the papers' split.
spacing: [3.0, 0.76, 0.76]
patch_size: [48, 192, 192]
batch_size: 2
mirror_axes: [0, 1, 2]
network_def#window: [3, 6, 6]
