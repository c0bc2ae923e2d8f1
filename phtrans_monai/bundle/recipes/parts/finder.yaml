# A plain U-Net on the whole picture.
about:
  name: Finder
  modality: n/a
  description: The first stage of the bundle around it, which trains and runs it. It finds the object to crop around.
minutes: 2
intensity: [{scheme: zscore}, {scheme: zscore}, {scheme: zscore}]
patch_size: [128, 128]
batch_size: 4
learning_rate: 0.005
mirror_axes: [0, 1]
train#spatial#shift: 0.2
network_def#_target_: phtrans_monai.PHTrans
network_def#channels: [8, 16, 32, 64]
network_def#strides: [2, 2, 2]
network_def#kernels: [3, 3, 3, 3]
network_def#heads: []
network_def#window: 1
network_def#dropout: 0
network_def#swin: false
