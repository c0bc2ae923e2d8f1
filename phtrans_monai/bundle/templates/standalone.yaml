# What export adds to train.json and inference.json, so that they find the package under scripts/.
#
# A host application puts the bundle on sys.path, and importing `scripts` does the rest. `monai.bundle run` does that
# only after `initialize`, and tells a config nothing of where it lies, so there the running workflow is asked.
imports: [$import inspect, $import sys, $import scripts]
workflow: >-
  $next((caller for call in inspect.stack(0)
  if isinstance(caller := call.frame.f_locals.get('self'), monai.bundle.ConfigWorkflow)), None)
bundle_folder: $@workflow.config_root_path.resolve().parent if @workflow else scripts.BUNDLE
hosted: true # until `initialize` runs; a host writes the masks itself
initialize:
  - $sys.path.append(str(@bundle_folder / 'scripts'))
  - "$@workflow.parser.update(dict(hosted=False, bundle_folder=@bundle_folder))" # this also repeats the imports
