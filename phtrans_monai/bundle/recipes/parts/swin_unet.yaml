about:
  references: ["Cao et al., Swin-Unet, ECCV Workshops 2022, arXiv 2105.05537."]
pretrained: timm/swin_tiny_patch4_window7_224.ms_in1k
network_def#_target_: phtrans_monai.SwinUNet
network_def#embed_dim: 96
network_def#depths: [2, 2, 2, 2]
network_def#heads: [3, 6, 12, 24]
network_def#drop_path: 0.2
network_def#skips: 3
network_def#upsample: expand
