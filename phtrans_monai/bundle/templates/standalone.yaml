# What export adds to the configs, so that they find their code under scripts/ and suit host applications.
#
# A host puts the bundle on sys.path, and importing `scripts` does the rest. `monai.bundle run` does that only after
# `initialize`, and tells a config nothing of where it lies, so there the running workflow is asked.
imports: [$import inspect, $import sys, $import scripts]
initialize:
  - $sys.path.extend([str(@bundle_folder), str(@bundle_folder / 'scripts')])
  - $setattr(@workflow, 'run_id', @workflow.run_id or 'run') # 3D Slicer's Train button sends an empty one.
  - "$@workflow.parser.update(dict(hosted=False, bundle_folder=@bundle_folder))" # This also repeats the imports.
shared: # by train.json and inference.json
  workflow: >-
    $next((caller for call in inspect.stack(0)
    if isinstance(caller := call.frame.f_locals.get('self'), monai.bundle.ConfigWorkflow)), None)
  bundle_folder: $@workflow.config_root_path.resolve().parent if @workflow else scripts.BUNDLE
  hosted: true # until `initialize` runs; a host writes the masks itself
inference:
  # MONAI Label alone reads this id, and prefers it to `postprocessing`. Its viewers number labels by their position.
  post_transforms:
    _target_: Compose
    transforms: >-
      $[*@postprocessing.transforms,
      monai.transforms.MapLabelValued('pred', @label_values, range(len(@label_values)), 'uint8')]
further_folds: # for a host, since it is `initialize` that gives them to `Restored` otherwise
  _target_: phtrans_monai.FurtherFolds
  bundle: "@bundle_folder"
  models_dir: "@models_dir"
  device: "@device"
  amp: "@amp"
