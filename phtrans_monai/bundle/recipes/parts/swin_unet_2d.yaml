# The Swin-Unet paper's recipe: whole slices, resized to the patch.
patch_size: [224, 224]
preprocessing#transforms#CropNonzerod#_disabled_: true
network_def#in_channels: 3
network_def#patch_size: 4
network_def#window: 7
epochs: 150
batch_size: 24
learning_rate: 0.05
optimizer#momentum: 0.9
optimizer#nesterov: false
optimizer#weight_decay: 1.0e-4
loss#loss:
  _target_: phtrans_monai.DiceCELoss
  batch: true
  include_background: true
  squared_pred: true
  lambda_dice: 0.6
  lambda_ce: 0.4
mirror_axes: [0, 1]
train#spatial#degrees: [20]
train#spatial#rotate_prob: 0.25
train#spatial#scale: [1, 1]
train#spatial#scale_prob: 0
train#spatial#turn_prob: 0.5
train#augmentation#transforms: ["@train#spatial"]
train#dataloader#foreground: 0
train#trainer#max_grad_norm: null
