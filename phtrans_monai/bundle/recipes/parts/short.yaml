# A short run sees each case only a few times, so strong augmentation would slow it down.
steps_per_epoch: 100
val_interval: 1
train#dataloader#foreground: 0.5
train#spatial#rotate_prob: 0.7
train#spatial#scale: [0.85, 1.15]
train#spatial#scale_prob: 0.7
train#augmentation#transforms:
  - "@train#spatial"
  - {_target_: phtrans_monai.RandBrightnessd, prob: 0.5, between: [0.85, 1.15]}
  - {_target_: phtrans_monai.RandGammad, prob: 0.3, between: [0.7, 1.5]}
