parts: [phtrans, bcv, phtrans_2d]
about:
  name: 2D PHTrans for BCV
  description: PHTrans, slice by slice, for the 13 abdominal organs of BCV (BTCV, Synapse).
  notes: |
    No paper covers this model. Widths and training are the 3D paper's; patch, window and batch are our choice.
    The full training has not been run with this package.
spacing: [null, 0.76, 0.76]
patch_size: [512, 512]
batch_size: 12
network_def#window: [8, 8]
