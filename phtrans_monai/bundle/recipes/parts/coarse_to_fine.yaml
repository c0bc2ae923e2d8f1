# A coarse stage sees all the labels at once. The fine one works around what that finds, and is guided by it.
added:
  stages_dir: $phtrans_monai.bundle_folder()
  coarse:
    _target_: phtrans_monai.Stage
    bundle: $str(@stages_dir) + '/coarse'
    models_dir: $str(@models_dir) + '/coarse'
    share: 0.25
    device: "@device"
    amp: "@amp"
preprocessing#transforms#CropAird: {_target_: phtrans_monai.CropToStaged, stage: "@coarse", margin: null, organs: []}
train run: [$@coarse.train(), $@train#trainer.run()]
