# What the three 2D papers share, or leave open.
about: {modality: n/a}
intensity: # ImageNet's
  - {scheme: fixed, mean: 123.675, std: 58.395}
  - {scheme: fixed, mean: 116.28, std: 57.12}
  - {scheme: fixed, mean: 103.53, std: 57.375}
steps_per_epoch: $-(-len(@cases.having('train')) // @batch_size)
mirror_axes: [0, 1]
train#spatial#scale_prob: 0
train#spatial#scale: [1, 1]
train#spatial#shift: 0
train#trainer#max_grad_norm: null
