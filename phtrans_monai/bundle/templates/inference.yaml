output_dir: $str(@bundle_root) + '/eval/predictions'
fast: false
overlap: $[min(0.5, max(0.2, 8 / size)) for size in @patch_size] if @fast else 0.5 # a window's rim is unreliable
mirror: false
keep_largest: null
compile: false
all_folds: false
ensemble: []
probabilities: false
volumes: false
overlay: false
slicer: false
dicom_seg: false
rtstruct: false
redo: false
extras:
  probabilities: "@probabilities"
  volumes: "@volumes"
  overlay: "@overlay"
  slicer: "@slicer"
  dicom_seg: "@dicom_seg"
  rtstruct: "@rtstruct"
labels_in_body: $phtrans_monai.trained_record(@models_dir).labels_in_body
network:
  _target_: phtrans_monai.load_network
  network: "@network_def"
  weights: $str(@models_dir) + '/model.pt'
  device: "@device"
  compile: "@compile"
dataset:
  _target_: Dataset
  data: $phtrans_monai.find_scans(@dataset_dir, @output_dir, len(@intensity), @extras, layout=@layout)
  transform: "@preprocessing"
inferer:
  _target_: phtrans_monai.SlidingWindow
  roi_size: "@patch_size"
  overlap: "@overlap"
  mirror_axes: $@mirror_axes if @mirror else []
  amp: "@amp"
postprocessing:
  _target_: Compose
  transforms:
    - _target_: phtrans_monai.Restored
      values: "@label_values"
      probabilities: "@probabilities"
    - _target_: phtrans_monai.KeepLargestd # a host application skips `initialize`, so the record is read here too
      groups: $phtrans_monai.trained_record(@models_dir).keep_largest if @keep_largest is None else @keep_largest
      rival: 0.5
    - {_target_: phtrans_monai.SaveExtrasd, labels: "@labels"}
    - {_target_: phtrans_monai.SaveImaged, output_dir: "@output_dir"}
handlers: []
evaluator:
  _target_: phtrans_monai.Predictor
  device: "@device"
  dataset: "@dataset"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"
  labels: "@labels"
  regions: "@regions"
  output_dir: "@output_dir"
  redo: "@redo"
initialize: [$phtrans_monai.prepare_prediction()]
run: [$@evaluator.run()]
inference: "%run"
