parts: [swin_unet, acdc, resized, swin_unet_2d]
about:
  name: Swin-UNet for ACDC
  description: Swin-UNet, slice by slice, for the cardiac MRI of ACDC.
  notes: |
    The authors released no recipe for ACDC. This is their BCV recipe, with each scan scaled to [0, 1] and each slice
    resized to the patch. The full training has not been run with this package.
intensity: [{scheme: minmax}]
steps_per_epoch: 55 # about 1,300 slices
