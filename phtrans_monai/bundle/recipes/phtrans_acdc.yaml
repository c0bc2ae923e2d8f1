parts: [phtrans, acdc, acdc_3d]
about:
  name: PHTrans for ACDC
  description: PHTrans in 3D for the cardiac MRI of ACDC, with the paper's recipe.
  notes: |
    The authors released no network settings for ACDC: widths and heads are those for BCV, and the window is unverified.
    The full training has not been run with this package.
network_def#strides: [[1, 2, 2], [1, 2, 2], [2, 2, 2], [1, 2, 2], [1, 2, 2]]
network_def#kernels: [[1, 3, 3], [1, 3, 3], 3, 3, 3, 3]
