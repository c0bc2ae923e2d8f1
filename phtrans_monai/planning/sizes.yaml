# Sizes for each network and number of dimensions. A plan takes the last one that its budget and memory allow.
#   work     the least budget, in 10¹² operations at the device's matrix-product rate (two cores: 10 to 20 a minute)
#   voxels   of a patch, at most          levels   resolutions, at most
#   width    of the first stage           widest   stage of PHTrans
#   arguments  the network's, where they do not follow from the patch
#   thorough nnU-Net's full augmentation, dropout and deep supervision, which pay only in long runs
# On a short budget many small steps of a small network win. Rows from a `work` of 1500 on are untuned.
phtrans:
  class: PHTrans
  3: &volumes
    - {work: 0, voxels: 50_000, batch: 1, levels: 3, width: 16, widest: 64, rate: 0.006}
    - {work: 60, voxels: 110_000, batch: 1, levels: 4, width: 16, widest: 96, rate: 0.005}
    - {work: 1_500, voxels: 300_000, batch: 2, levels: 5, width: 16, widest: 192, rate: 0.003}
    - {work: 10_000, voxels: 700_000, batch: 2, levels: 5, width: 24, widest: 288, rate: 0.002, thorough: true}
    - {work: 100_000, voxels: 1_800_000, batch: 2, levels: 6, width: 24, widest: 288, rate: 0.001, thorough: true}
  2: &slices
    - {work: 0, voxels: 16_384, batch: 4, levels: 5, width: 16, widest: 128, rate: 0.004}
    - {work: 1_500, voxels: 40_000, batch: 8, levels: 5, width: 24, widest: 192, rate: 0.003}
    - {work: 10_000, voxels: 65_536, batch: 16, levels: 6, width: 24, widest: 288, rate: 0.002, thorough: true}
    - {work: 100_000, voxels: 262_144, batch: 12, levels: 6, width: 24, widest: 288, rate: 0.001, thorough: true}
swin_unet: # a width of 96 is Swin-T's, and starts from its ImageNet weights
  class: SwinUNet
  3:
    - {work: 0, voxels: 110_000, batch: 1, levels: 4, width: 24, rate: 0.005}
    - {work: 1_500, voxels: 300_000, batch: 2, levels: 5, width: 48, rate: 0.003}
    - {work: 30_000, voxels: 700_000, batch: 2, levels: 6, width: 96, rate: 0.0005, thorough: true}
    - {work: 200_000, voxels: 1_800_000, batch: 2, levels: 6, width: 96, rate: 0.0005, thorough: true}
  2:
    - {work: 0, voxels: 12_544, batch: 6, levels: 5, width: 96, rate: 0.001}
    - {work: 3_000, voxels: 50_176, batch: 12, levels: 6, width: 96, rate: 0.0005}
    - {work: 30_000, voxels: 50_176, batch: 24, levels: 6, width: 96, rate: 0.0005, thorough: true}
biunet: # the last row is BiUNet-S
  class: BiUNet
  2:
    - {work: 0, voxels: 16_384, batch: 8, levels: 5, rate: 0.004,
       arguments: {channels: [48, 96, 192], depths: [1, 1, 2], heads: [2, 3, 6], top_k: [1, 4], regions: 4}}
    - {work: 3_000, voxels: 50_176, batch: 8, levels: 5, rate: 0.002,
       arguments: {channels: [64, 128, 256, 512], depths: [2, 2, 4, 2], heads: [2, 4, 8, 8], top_k: [1, 4, 16]}}
    - {work: 50_000, voxels: 50_176, batch: 16, levels: 5, rate: 0.001, thorough: true,
       arguments: {channels: [64, 128, 256, 512], depths: [4, 4, 18, 4], heads: [2, 4, 8, 8], top_k: [1, 4, 16]}}
axial_transunet: # the last row is the paper's
  class: AxialTransUNet
  2:
    - {work: 0, voxels: 9_216, batch: 8, levels: 5, rate: 0.004,
       arguments: {channels: [16, 32, 64, 128, 256], depths: [1, 2, 2, 2], decoder_channels: [96, 48, 24, 16],
                   axial_channels: 96, heads: 4}}
    - {work: 1_500, voxels: 25_600, batch: 8, levels: 5, rate: 0.003,
       arguments: {channels: [32, 64, 128, 256, 512], depths: [2, 2, 2, 2], decoder_channels: [128, 64, 32, 16],
                   axial_channels: 256}}
    - {work: 30_000, voxels: 65_536, batch: 8, levels: 5, rate: 0.002, thorough: true,
       arguments: {channels: [64, 128, 256, 512, 1024], depths: [3, 3, 3, 3], decoder_channels: [256, 128, 64, 16],
                   axial_channels: 512}}
unet: {class: UNet, 3: *volumes, 2: *slices}
pdau_net: # the last row is the paper's
  class: PDAUNet
  2:
    - {work: 0, voxels: 16_384, batch: 4, levels: 5, rate: 0.005,
       arguments: {channels: [8, 16, 32, 64, 128]}}
    - {work: 1_500, voxels: 36_864, batch: 8, levels: 5, rate: 0.003,
       arguments: {channels: [16, 32, 64, 128, 256]}}
    - {work: 100_000, voxels: 262_144, batch: 8, levels: 5, rate: 0.002, thorough: true,
       arguments: {channels: [32, 64, 128, 256, 512]}}
