# A model that nnU-Net trained. Its plans give the rest, and training here only fine-tunes it.
about:
  name: Imported nnU-Net model
  task: Segmentation
  references:
    - "Isensee et al. nnU-Net: a self-configuring method for deep learning-based biomedical image segmentation. Nature Methods, 2021."
network_def#_target_: phtrans_monai.UNet
postprocessing#transforms#Restored#mean_logits: true
skip_air: false
epochs: 50
