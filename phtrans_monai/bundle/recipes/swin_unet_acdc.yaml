parts: [swin_unet, acdc, acdc_3d]
about:
  name: 3D Swin-UNet for ACDC
  description: Swin-UNet in 3D for the cardiac MRI of ACDC, from inflated ImageNet weights.
  notes: |
    No paper covers this model. Patch, windows and training are those of `phtrans_acdc`, so that the two compare.
    The full training has not been run with this package.
network_def#patch_size: [1, 4, 4]
network_def#strides: [[2, 2, 2], [1, 2, 2], [1, 2, 2]]
network_def#deep_supervision: 3
