about:
  references: ["Liu et al., PHTrans, MICCAI 2022, arXiv 2203.04568."]
network_def#_target_: phtrans_monai.PHTrans
network_def#channels: [24, 48, 96, 192, 312, 312]
network_def#heads: [3, 6, 12, 24]
network_def#dropout: 0.1
network_def#drop_path: 0.2
network_def#deep_supervision: 3
network_def#swin: true
