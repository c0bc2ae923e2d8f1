# An overlay on train.json, for torchrun. The trainer joins the other processes by itself; this gives each its own GPU,
# also where a host application has written one `device` into the config.
device: $phtrans_monai.choose_device()
