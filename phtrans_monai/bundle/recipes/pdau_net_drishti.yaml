parts: [pictures, resized, regions, two_stage, picture_paper]
about:
  name: PDAU-net++ for Drishti-GS1
  task: Segmentation of the optic disc and cup in fundus photographs
  description: PDAU-net++ for the optic disc and cup of Drishti-GS1, with the paper's two stages and recipe.
  notes: |
    Training first fits the U-Net in `finder/`, then the segmenter. Inference also writes `cup_to_disc.csv`. The
    paper's variants are U (`--polar False --network_def#attention False --network_def#deformable False`), DU (the
    first two) and DAU (the first). The authors released no code: widths, the place of the deformable layers and
    gates, the finder, and random in place of twelve fixed copies are our choice. The full training has not been run
    with this package.
  references:
    - Liu, Liu and Wang, optic disc and cup segmentation with an improved U-net++.
    - Sivaswamy et al., Drishti-GS, 2014 (data).
dataset_dir: data/drishti
dataset_source: >-
  Get Drishti-GS1 from https://cvit.iiit.ac.in/projects/mip/drishti-gs/mip-dataset2/Home.php, and unpack it in
  data/drishti or pass its folder as --dataset_dir.
val_fraction: 0
labels: fundus
regions: [[128, 255], [255]]
patch_size: [512, 512]
network_def#_target_: phtrans_monai.PDAUNet
network_def#channels: [32, 64, 128, 256, 512]
network_def#deformable: true
network_def#attention: true
epochs: 100
steps_per_epoch: $-(-12 * len(@cases.having('train')) // @batch_size)
batch_size: 32
learning_rate: 1.0e-3
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: "@learning_rate"}
lr_schedule#power: 0
loss#decay: 1
loss#loss#squared_pred: true
loss#loss#lambda_bce: 0
train#spatial#degrees: [180]
train#spatial#rotate_prob: 1
train#spatial#shift: 0.03
train#augmentation#transforms: ["@train#spatial", {_target_: phtrans_monai.Polard, _disabled_: $not @polar}]
