# Sizes for each network and number of dimensions. A plan takes the last one that its budget and memory allow.
#   work     the least budget, in 10¹² operations at the device's matrix-product rate (two cores: 10 to 20 a minute)
#   voxels   of a patch, at most          levels   resolutions, at most
#   width    of the first stage           widest   stage of PHTrans
#   arguments  the network's, where they do not follow from the patch
#   deep     the paper's form: Swin blocks from the third stage on, wide perceptrons, and two convolutions in
#            each stage of the decoder. Otherwise the decoder has one, and PHTrans's stages are residual.
#   adamw    AdamW's rate, as a multiple of Muon's `rate`
#   coarseness  the largest side of a voxel, over the labels' thickness, where the patch would be a keyhole; see scale.py
# On a short budget many small steps of a small network win. Rows from a `work` of 400 on are untuned.
phtrans:
  class: phtrans_monai.PHTrans
  references:
    - Liu et al., PHTrans, MICCAI 2022, arXiv 2203.04568.
  3: &volumes
    - {work: 0, voxels: 50_000, batch: 1, levels: 3, width: 16, widest: 64, rate: 0.008, adamw: 4, coarseness: 0.8}
    - {work: 25, voxels: 110_000, batch: 1, levels: 4, width: 16, widest: 96, rate: 0.008, adamw: 4, coarseness: 0.6}
    - {work: 400, voxels: 160_000, batch: 1, levels: 4, width: 32, widest: 160, rate: 0.005, adamw: 3, coarseness: 0.5}
    - {work: 1_500, voxels: 300_000, batch: 2, levels: 5, width: 32, widest: 192, rate: 0.003, adamw: 3, coarseness: 0.5}
    - {work: 10_000, voxels: 700_000, batch: 2, levels: 5, width: 24, widest: 288, rate: 0.002, deep: true}
    - {work: 50_000, voxels: 1_200_000, batch: 2, levels: 6, width: 24, widest: 288, rate: 0.0015, deep: true}
    - {work: 100_000, voxels: 1_800_000, batch: 2, levels: 6, width: 24, widest: 288, rate: 0.001, deep: true}
    - {work: 1_000_000, voxels: 2_800_000, batch: 2, levels: 6, width: 32, widest: 320, rate: 0.001, deep: true}
    - {work: 5_000_000, voxels: 5_500_000, batch: 2, levels: 6, width: 32, widest: 320, rate: 0.001, deep: true}
  2: &slices
    - {work: 0, voxels: 16_384, batch: 4, levels: 5, width: 16, widest: 128, rate: 0.006, adamw: 4}
    - {work: 1_500, voxels: 40_000, batch: 8, levels: 5, width: 24, widest: 192, rate: 0.003}
    - {work: 10_000, voxels: 65_536, batch: 16, levels: 6, width: 24, widest: 288, rate: 0.002, deep: true}
    - {work: 100_000, voxels: 262_144, batch: 12, levels: 6, width: 24, widest: 288, rate: 0.001, deep: true}
    - {work: 1_000_000, voxels: 262_144, batch: 24, levels: 7, width: 32, widest: 512, rate: 0.001, deep: true}
swin_unet: # a width of 96 is Swin-T's, and starts from its ImageNet weights
  class: phtrans_monai.SwinUNet
  references:
    - Cao et al., Swin-Unet, ECCV Workshops 2022, arXiv 2105.05537.
  3:
    - {work: 0, voxels: 110_000, batch: 1, levels: 4, width: 24, rate: 0.005}
    - {work: 1_500, voxels: 300_000, batch: 2, levels: 5, width: 48, rate: 0.003}
    - {work: 30_000, voxels: 700_000, batch: 2, levels: 6, width: 96, rate: 0.0005}
    - {work: 200_000, voxels: 1_800_000, batch: 2, levels: 6, width: 96, rate: 0.0005}
  2:
    - {work: 0, voxels: 12_544, batch: 6, levels: 5, width: 96, rate: 0.001}
    - {work: 3_000, voxels: 50_176, batch: 12, levels: 6, width: 96, rate: 0.0005}
    - {work: 30_000, voxels: 50_176, batch: 24, levels: 6, width: 96, rate: 0.0005}
biunet: # the last row is BiUNet-S
  class: phtrans_monai.BiUNet
  references:
    - Lightweight Medical Segmentation Network Based on Bi-Level Routing Attention.
    - Zhu et al., BiFormer, CVPR 2023.
  2:
    - {work: 0, voxels: 16_384, batch: 8, levels: 5, rate: 0.004,
       arguments: {channels: [48, 96, 192], depths: [1, 1, 2], heads: [2, 3, 6], top_k: [1, 4], regions: 4}}
    - {work: 3_000, voxels: 50_176, batch: 8, levels: 5, rate: 0.002,
       arguments: {channels: [64, 128, 256, 512], depths: [2, 2, 4, 2], heads: [2, 4, 8, 8], top_k: [1, 4, 16]}}
    - {work: 50_000, voxels: 50_176, batch: 16, levels: 5, rate: 0.001,
       arguments: {channels: [64, 128, 256, 512], depths: [4, 4, 18, 4], heads: [2, 4, 8, 8], top_k: [1, 4, 16]}}
axial_transunet: # the last row is the paper's
  class: phtrans_monai.AxialTransUNet
  references:
    - Medical Image Segmentation Model Based on Axis-Transformer, 2024.
    - Wang et al., Axial-DeepLab, ECCV 2020.
  2:
    - {work: 0, voxels: 9_216, batch: 8, levels: 5, rate: 0.004,
       arguments: {channels: [16, 32, 64, 128, 256], depths: [1, 2, 2, 2], decoder_channels: [96, 48, 24, 16],
                   axial_channels: 96, heads: 4}}
    - {work: 1_500, voxels: 25_600, batch: 8, levels: 5, rate: 0.003,
       arguments: {channels: [32, 64, 128, 256, 512], depths: [2, 2, 2, 2], decoder_channels: [128, 64, 32, 16],
                   axial_channels: 256}}
    - {work: 30_000, voxels: 65_536, batch: 8, levels: 5, rate: 0.002,
       arguments: {channels: [64, 128, 256, 512, 1024], depths: [3, 3, 3, 3], decoder_channels: [256, 128, 64, 16],
                   axial_channels: 512}}
unet:
  class: phtrans_monai.UNet
  references:
    - Isensee et al., nnU-Net, arXiv 1904.08128.
  3: *volumes
  2: *slices
pdau_net: # the last row is the paper's
  class: phtrans_monai.PDAUNet
  references:
    - Liu, Liu and Wang, optic disc and cup segmentation with an improved U-net++.
  2:
    - {work: 0, voxels: 16_384, batch: 4, levels: 5, rate: 0.005,
       arguments: {channels: [8, 16, 32, 64, 128]}}
    - {work: 1_500, voxels: 36_864, batch: 8, levels: 5, rate: 0.003,
       arguments: {channels: [16, 32, 64, 128, 256]}}
    - {work: 100_000, voxels: 262_144, batch: 8, levels: 5, rate: 0.002,
       arguments: {channels: [32, 64, 128, 256, 512]}}
segresnet:
  class: monai.networks.nets.SegResNet
  references:
    - Myronenko, 3D MRI brain tumor segmentation using autoencoder regularization, arXiv 1810.11654.
  3:
    - {work: 0, voxels: 50_000, batch: 1, levels: 3, rate: 0.005, arguments: {init_filters: 8}}
    - {work: 60, voxels: 110_000, batch: 1, levels: 3, rate: 0.004, arguments: {init_filters: 16}}
    - {work: 1_500, voxels: 300_000, batch: 2, levels: 3, rate: 0.003, arguments: {init_filters: 16}}
    - {work: 10_000, voxels: 700_000, batch: 2, levels: 3, rate: 0.002, arguments: {init_filters: 16}}
    - {work: 100_000, voxels: 1_800_000, batch: 2, levels: 3, rate: 0.001, arguments: {init_filters: 32}}
  2:
    - {work: 0, voxels: 16_384, batch: 4, levels: 4, rate: 0.004, arguments: {init_filters: 16}}
    - {work: 10_000, voxels: 65_536, batch: 16, levels: 4, rate: 0.002, arguments: {init_filters: 32}}
swin_unetr:
  class: monai.networks.nets.SwinUNETR
  references:
    - Hatamizadeh et al., Swin UNETR, arXiv 2201.01266.
  3:
    - {work: 0, voxels: 110_000, batch: 1, levels: 3, rate: 0.003, arguments: {feature_size: 12}}
    - {work: 10_000, voxels: 400_000, batch: 2, levels: 3, rate: 0.002, arguments: {feature_size: 24}}
    - {work: 100_000, voxels: 900_000, batch: 2, levels: 3, rate: 0.001, arguments: {feature_size: 48}}
  2:
    - {work: 0, voxels: 16_384, batch: 4, levels: 5, rate: 0.003, arguments: {feature_size: 12}}
    - {work: 10_000, voxels: 65_536, batch: 16, levels: 5, rate: 0.001, arguments: {feature_size: 48}}
own: {3: *volumes, 2: *slices} # for a user's module.Class
