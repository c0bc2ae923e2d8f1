# For pictures in general. A plan takes out the flips and the wide rotation where the labels forbid them.
preprocessing#transforms#CropNonzerod#_disabled_: true
preprocessing#transforms#Resampled#antialias: true
mirror_axes: [0, 1]
train#spatial#degrees: [180]
train#spatial#rotate_prob: 0.8
train#spatial#scale: [0.75, 1.25]
train#spatial#scale_prob: 0.8
train#spatial#shift: 0.08
train#augmentation#transforms:
  - "@train#spatial"
  - {_target_: phtrans_monai.RandColourd, prob: 0.5, hue: 20, saturation: [0.7, 1.3]}
  - {_target_: phtrans_monai.RandShadingd, prob: 0.5, contrast: [0.75, 1.25], brightness: 0.25}
