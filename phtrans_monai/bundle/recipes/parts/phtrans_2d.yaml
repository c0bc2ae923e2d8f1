mirror_axes: [0, 1]
network_def#strides: [2, 2, 2, 2, 2]
network_def#kernels: [3, 3, 3, 3, 3, 3]
