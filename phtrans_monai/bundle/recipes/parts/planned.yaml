# What learns best in a given time, for any data set.
about:
  task: Segmentation
  description: A network and its preprocessing, planned for one data set and time budget.
epochs: null
optimizer:
  _target_: phtrans_monai.Muon
  network: "@network"
  input_shape: $[len(@intensity), *@patch_size]
  lr: "@learning_rate"
  adamw_factor: 1
  weight_decay: 0.05
lr_schedule: {_target_: phtrans_monai.WarmupDecay, warmup: 0.03, decay: 0.6}
train#trainer#max_grad_norm: 1
validate#inferer#overlap: 0.25 # With a third of the windows, a short run can afford to validate as it goes.
