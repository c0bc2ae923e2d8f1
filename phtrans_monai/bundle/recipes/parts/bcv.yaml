about:
  task: Segmentation of abdominal organs in CT
  modality: CT
  references: ["Landman et al., Multi-Atlas Labeling Beyond the Cranial Vault, MICCAI 2015 (data)."]
dataset_dir: data/bcv
dataset_source: >-
  Get BCV's Abdomen/RawData.zip from https://www.synapse.org/Synapse:syn3193805 (free account), and unpack it in
  data/bcv or pass its folder as --dataset_dir.
val_fraction: 0 # the papers' split has no validation cases
labels: BCV
intensity: [{scheme: ct}]
