# PDAU-net++'s method: find the object, crop around it, equalise, and segment the polar form.
stages:
  finder: {parts: [planned, short, pictures, resized, regions, finder]}
added:
  crop_size: 512
  polar: true
  cup_to_disc: true
  stages_dir: $phtrans_monai.bundle_folder()
  finder:
    _target_: phtrans_monai.Stage
    bundle: $str(@stages_dir) + '/finder'
    models_dir: $str(@models_dir) + '/finder'
    share: 0.12
    device: "@device"
    amp: "@amp"
preprocessing#transforms:
  - {_target_: phtrans_monai.LoadImaged, channels: $len(@intensity), values: "@label_values", ignore: "@ignore_label"}
  - {_target_: phtrans_monai.Reorientd, axes: SAL}
  - {_target_: phtrans_monai.CropAroundd, size: "@crop_size", stage: "@finder"}
  - {_target_: phtrans_monai.Resampled, size: "$[None, *@patch_size]", antialias: true}
  - {_target_: phtrans_monai.Claheed, clip_limit: 2, tiles: 8}
  - {_target_: phtrans_monai.Normalised, intensity: "@intensity"}
mirror_axes: [1]
train#spatial#degrees: [30]
train#spatial#scale: [0.88, 1.12]
train#spatial#shift: 0.03 # the finder is never exact
train#augmentation#transforms:
  - "@train#spatial"
  - {_target_: phtrans_monai.RandColourd, prob: 0.5, hue: 20, saturation: [0.7, 1.3]}
  - {_target_: phtrans_monai.RandShadingd, prob: 0.5, contrast: [0.75, 1.25], brightness: 0.25}
  - {_target_: phtrans_monai.Polard, _disabled_: $not @polar}
validate#inferer#_target_: phtrans_monai.PolarWindow
validate#inferer#polar: "@polar"
inferer#_target_: phtrans_monai.PolarWindow
inferer#polar: "@polar"
postprocessing#transforms#KeepLargestd: {_target_: phtrans_monai.SolidRegionsd, values: "@label_values", regions: "@regions"}
extras#cup_to_disc: "@cup_to_disc"
train run: [$@finder.train(), $@train#trainer.run()]
