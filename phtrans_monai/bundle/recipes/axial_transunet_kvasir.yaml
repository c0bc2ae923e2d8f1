parts: [pictures, resized, regions, picture_paper]
about:
  name: Axial-TransUNet for Kvasir-SEG
  task: Segmentation of polyps in colonoscopy
  description: Axial-TransUNet for the polyps of Kvasir-SEG, with the paper's recipe.
  notes: |
    The authors released no code. Widths, heads, norms, the weights of the loss, the cosine decay and the choice of
    test pictures are ours. For nuclei the paper uses `--patch_size [96,96]`. The full training has not been run with
    this package.
  references:
    - Medical Image Segmentation Model Based on Axis-Transformer, 2024.
    - Wang et al., Axial-DeepLab, ECCV 2020.
    - Jha et al., Kvasir-SEG, 2020 (data).
dataset_dir: data/kvasir
dataset_source: >-
  Get Kvasir-SEG from https://datasets.simula.no/kvasir-seg, and unpack it in data/kvasir or pass its folder as
  --dataset_dir.
val_fraction: 0
test_fraction: 0.2
labels: {255: polyp}
regions: [[255]]
patch_size: [256, 256]
network_def#_target_: phtrans_monai.AxialTransUNet
network_def#channels: [64, 128, 256, 512, 1024]
network_def#depths: [3, 3, 3, 3]
network_def#decoder_channels: [256, 128, 64, 16]
network_def#axial_channels: 512
network_def#axial_blocks: 1
epochs: 100
batch_size: 8
learning_rate: 0.01
optimizer#momentum: 0.9
optimizer#nesterov: false
optimizer#weight_decay: 1.0e-3
lr_schedule: {_target_: phtrans_monai.CosineDecay, floor: 1.0e-3}
loss#loss#lambda_bce: 0.5
