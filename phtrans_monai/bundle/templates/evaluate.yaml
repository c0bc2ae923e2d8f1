# With inference.yaml, an overlay on train.json: segment the held-out cases and score them.
output_dir: >-
  $str(@bundle_root) + '/eval/' +
  ('ensemble' if @all_folds or @ensemble else 'held_out' if @fold is None else os.path.basename(@models_dir))
convention: standard
tolerance: 1.0
groups: null
held_out: $@cases.held_out()
dataset:
  _target_: Dataset
  data: $phtrans_monai.find_scans(@held_out, @output_dir, len(@intensity), @extras)
  transform: "@preprocessing"
scores:
  _target_: phtrans_monai.score_folder
  _mode_: callable
  predictions: "@output_dir"
  truth: "@cases"
  output: "@output_dir"
  labels: "@labels"
  regions: "@regions"
  ignore: "@ignore_label"
  convention: "@convention"
  tolerance: "@tolerance"
  groups: "@groups"
  bundle: "@bundle_root"
  only: $[case.id for case in @held_out]
  histories: {training: $str(@models_dir) + '/history.json'}
initialize: [$phtrans_monai.prepare_evaluation()]
run: [$phtrans_monai.all_gather(@evaluator.run), $phtrans_monai.on_rank_zero(@scores)] # under torchrun, once all masks are there
evaluation: "%run"
