parts: [phtrans, acdc, phtrans_2d]
about:
  name: 2D PHTrans for ACDC
  description: PHTrans, slice by slice, for the cardiac MRI of ACDC.
  notes: |
    No paper covers this model. Widths and training are the 3D paper's; patch, window and batch are our choice.
    The full training has not been run with this package.
spacing: [null, 1.52, 1.52]
patch_size: [256, 224]
batch_size: 32
network_def#window: [8, 7]
