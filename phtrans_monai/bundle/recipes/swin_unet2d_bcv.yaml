parts: [swin_unet, bcv, resized, swin_unet_2d]
about:
  name: Swin-UNet for BCV
  description: Swin-UNet, slice by slice, for eight abdominal organs of BCV (BTCV, Synapse), with the paper's recipe.
  notes: |
    Each slice is resized to the patch. Masks use BCV's own label values; the classes are in the authors' order.
    Evaluate with `--convention transunet` for the paper's scores. The full training has not been run with this package.
labels: BCV scored
preprocessing#transforms#LoadImaged#as_background: [5, 9, 10, 12, 13]
intensity: [{scheme: ct, clip: [-125, 275], mean: -125, std: 400}]
steps_per_epoch: 93 # 2,211 slices
