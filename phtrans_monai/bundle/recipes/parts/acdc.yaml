about:
  task: Segmentation of the ventricles and the myocardium in cine MRI
  modality: MR
  references: ["Bernard et al., IEEE Transactions on Medical Imaging 2018 (data; CC BY-NC-SA 4.0)."]
dataset_dir: data/acdc
dataset_source: >-
  Get ACDC from https://www.creatis.insa-lyon.fr/Challenge/acdc, and unpack it in data/acdc or pass its folder as
  --dataset_dir.
labels: ACDC
intensity: [{scheme: zscore}]
preprocessing#transforms#Reorientd: {_target_: phtrans_monai.Reorientd, axes: SPL, coarsest_first: true}
