parts: [pictures, resized, picture_paper]
about:
  name: BiUNet-S for ISIC-2018
  task: Segmentation of skin lesions in dermoscopy
  description: BiUNet-S for the skin lesions of ISIC-2018 task 1, with the paper's recipe.
  notes: |
    The paper starts from BiFormer-S's ImageNet weights: get them from its authors and pass `--pretrained FILE`. It
    scores five folds: pass `--fold K`. The decoder is reconstructed from the published sizes; resizing, augmentation
    and the constant rate are our choice. The full training has not been run with this package.
  references:
    - Lightweight Medical Segmentation Network Based on Bi-Level Routing Attention.
    - Zhu et al., BiFormer, CVPR 2023.
    - Codella et al. 2018 (data).
dataset_dir: data/isic2018
dataset_source: >-
  Get task 1 of ISIC-2018 from https://challenge.isic-archive.com/data, and unpack its pictures and ground truth in
  data/isic2018 or pass their parent folder as --dataset_dir.
val_fraction: 0.2
labels: {255: lesion}
patch_size: [224, 224]
network_def#_target_: phtrans_monai.BiUNet
network_def#channels: [64, 128, 256, 512]
network_def#depths: [4, 4, 18, 4]
network_def#heads: [2, 4, 8, 8]
network_def#top_k: [1, 4, 16]
network_def#upsample: expand
epochs: 150
batch_size: 16
learning_rate: 1.0e-4
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: "@learning_rate"}
lr_schedule#power: 0
loss#loss#lambda_dice: 0
loss#loss#lambda_ce: 1
train#spatial#degrees: [0]
train#spatial#rotate_prob: 0
train#spatial#turn_prob: 1
train#augmentation#transforms: ["@train#spatial"]
