parts: [swin_unet, bcv, bcv_3d]
about:
  name: 3D Swin-UNet for BCV
  description: Swin-UNet in 3D for the 13 abdominal organs of BCV (BTCV, Synapse), from inflated ImageNet weights.
  notes: |
    No paper covers this model. Patch, windows and training are those of `phtrans_bcv`, so that the two compare.
    The full training has not been run with this package.
network_def#patch_size: [2, 4, 4]
network_def#strides: [[2, 2, 2], [2, 2, 2], [1, 2, 2]]
network_def#deep_supervision: 3
