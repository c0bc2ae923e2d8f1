# Training, with nnU-Net v1's recipe as the default.
output_dir: $str(@bundle_root) + '/logs/' + os.path.basename(@models_dir)
cache_dir: $str(@bundle_root) + '/cache'
dataset_source: ""
val_fraction: 0.1
test_fraction: 0
split_file: null
patients: null
layout: null
epochs: 1000
minutes: null
steps_per_epoch: 250
batch_size: 2
learning_rate: 0.01
val_interval: 10
checkpoint_seconds: 600
seed: 0
compile: null
init_from: null
pretrained: null
cases:
  _target_: phtrans_monai.load_split
  dataset_dir: "@dataset_dir"
  val_fraction: "@val_fraction"
  test_fraction: "@test_fraction"
  fold: "@fold"
  source: "@dataset_source"
  split_file: "@split_file"
  patients: "@patients"
  layout: "@layout"
network: $phtrans_monai.place(@network_def, @device)
loss:
  _target_: phtrans_monai.DeepSupervisionLoss
  loss: {_target_: phtrans_monai.DiceCELoss, batch: true}
optimizer:
  _target_: torch.optim.SGD
  params: $@network.parameters()
  lr: "@learning_rate"
  momentum: 0.99
  nesterov: true
  weight_decay: 3.0e-5
lr_schedule: {_target_: phtrans_monai.PolyDecay, power: 0.9}
train:
  preprocessing: "@preprocessing"
  dataset:
    _target_: phtrans_monai.CachedDataset
    data: $[case.as_sample() for case in @cases.having('train')]
    transform: "@train#preprocessing"
    cache_dir: "@cache_dir"
  spatial:
    _target_: phtrans_monai.RandSpatiald
    patch_size: "@patch_size"
    degrees: [180]
    rotate_prob: 0.2
    scale: [0.7, 1.4]
    scale_prob: 0.2
    mirror_axes: "@mirror_axes"
  augmentation:
    _target_: Compose
    transforms:
      - "@train#spatial"
      - {_target_: phtrans_monai.RandNoised, prob: 0.1, between: [0, 0.1]}
      - {_target_: phtrans_monai.RandBlurd, prob: 0.2, between: [0.5, 1], channel_prob: 0.5}
      - {_target_: phtrans_monai.RandBrightnessd, prob: 0.15, between: [0.75, 1.25]}
      - {_target_: phtrans_monai.RandContrastd, prob: 0.15, between: [0.75, 1.25]}
      - {_target_: phtrans_monai.RandLowResolutiond, prob: 0.25, between: [0.5, 1], channel_prob: 0.5}
      - {_target_: phtrans_monai.RandInvertedGammad, prob: 0.1, between: [0.7, 1.5]}
      - {_target_: phtrans_monai.RandGammad, prob: 0.3, between: [0.7, 1.5]}
  dataloader:
    _target_: phtrans_monai.PatchLoader
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    patch_size: "@patch_size"
    source_size: $getattr(@train#spatial, 'source_size', @patch_size) # a stock transform asks for no margin
    foreground: 0.33
    seed: "@seed"
    num_workers: $4 if 'cuda' in str(@device) else 0
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: phtrans_monai.Validation, validator: "@validate#evaluator", interval: "@val_interval"}
    - {_target_: phtrans_monai.ShowProgress, cases: "@cases"}
    - {_target_: phtrans_monai.TensorBoard, log_dir: "@output_dir", labels: "@labels"}
    - _target_: phtrans_monai.Checkpoints
      folder: "@models_dir"
      init_from: "@init_from"
      pretrained: "@pretrained"
      seconds: "@checkpoint_seconds"
  trainer:
    _target_: phtrans_monai.Trainer
    device: "@device"
    max_epochs: "@epochs"
    minutes: "@minutes"
    epoch_length: "@steps_per_epoch"
    train_data_loader: "@train#dataloader"
    augmentation: "@train#augmentation"
    network: "@network"
    inferer: "@train#inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    lr_schedule: "@lr_schedule"
    max_grad_norm: 12
    amp: "@amp"
    compile: "@compile"
    seed: "@seed"
    train_handlers: "@train#handlers"
validate:
  preprocessing: "@train#preprocessing"
  dataset:
    _target_: phtrans_monai.CachedDataset
    data: $[case.as_sample() for case in @cases.having('validation')]
    transform: "@validate#preprocessing"
    cache_dir: "@cache_dir"
  dataloader: {_target_: torch.utils.data.DataLoader, dataset: "@validate#dataset"}
  inferer: {_target_: phtrans_monai.SlidingWindow, roi_size: "@patch_size", overlap: 0.5, amp: "@amp"}
  postprocessing: null # for stock metrics; ValidationDice takes the logits
  key_metric:
    val_dice: {_target_: phtrans_monai.ValidationDice, values: "@label_values", regions: "@regions"}
  handlers:
    - {_target_: phtrans_monai.TensorBoard, log_dir: "@output_dir", labels: "@labels"}
  evaluator:
    _target_: SupervisedEvaluator
    device: "@device"
    val_data_loader: "@validate#dataloader"
    network: "@network"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: "@validate#key_metric"
    val_handlers: "@validate#handlers"
    decollate: $@validate#postprocessing is not None
initialize: [$phtrans_monai.prepare_training()]
run: [$@train#trainer.run()]
training: "%run"
