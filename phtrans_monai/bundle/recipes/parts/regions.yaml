# One sigmoid output for each label, so that labels may overlap.
loss#loss: {_target_: phtrans_monai.RegionLoss, regions: "@regions", values: "@label_values"}
