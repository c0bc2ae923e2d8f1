# nnU-Net v1's plan for the papers' split, with the PHTrans authors' 16 slices.
spacing: [6.35, 1.52, 1.52]
patch_size: [16, 256, 224]
batch_size: 4
mirror_axes: [0, 1, 2]
loss#loss#batch: false
network_def#window: [2, 8, 7]
