# An overlay on train.json, for torchrun.
{}
