parts: [phtrans, bcv, bcv_3d]
about:
  name: PHTrans for BCV
  description: PHTrans in 3D for the 13 abdominal organs of BCV (BTCV, Synapse), with the paper's recipe.
  notes: |
    The paper scores eight of the organs, with mirroring at test time: evaluate with `--convention transunet --mirror True`.
    Intensity statistics come from the 18 training scans alone. The full training has not been run with this package.
network_def#strides: [[1, 2, 2], [2, 2, 2], [2, 2, 2], [2, 2, 2], [1, 2, 2]]
network_def#kernels: [[1, 3, 3], 3, 3, 3, 3, 3]
