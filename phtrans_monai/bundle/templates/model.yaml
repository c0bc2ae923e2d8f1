# What training and prediction share. Recipes and plans fill in the nulls.
imports: [$import phtrans_monai, $import os]
bundle_root: $phtrans_monai.bundle_folder()
dataset_dir: null
layout: null
output_dir: null
fold: null
models_dir: $str(phtrans_monai.models_folder(@bundle_root, @fold))
device: $phtrans_monai.choose_device()
amp: true
labels: null
label_values: $[int(value) for value in @labels]
regions: null
ignore_label: null
intensity: null
spacing: null
patch_size: null
mirror_axes: []
any_units: false
skip_air: true
labels_in_body: true # prediction asks the record; training crops no air either way
network_def:
  _target_: null
  spatial_dims: $len(@patch_size)
  in_channels: $len(@intensity)
  out_channels: $len(@regions or @labels)
  img_size: "@patch_size"
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: phtrans_monai.LoadImaged, channels: $len(@intensity), values: "@label_values", ignore: "@ignore_label"}
    - {_target_: phtrans_monai.Reorientd, axes: SAL, coarsest_first: false}
    - {_target_: phtrans_monai.RequireHounsfieldd, _disabled_: "@any_units", intensity: "@intensity"}
    - {_target_: phtrans_monai.CompressOutliersd, intensity: "@intensity"}
    - {_target_: phtrans_monai.CropNonzerod}
    - _target_: phtrans_monai.CropAird
      _disabled_: $not (@skip_air and @labels_in_body)
      intensity: "@intensity"
      patch_size: "@patch_size"
      spacing: "@spacing"
    - {_target_: phtrans_monai.Resampled, spacing: "@spacing"}
    - {_target_: phtrans_monai.Normalised, intensity: "@intensity"}
