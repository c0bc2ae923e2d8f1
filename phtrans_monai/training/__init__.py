"""Cache, sampler, losses, trainer and checkpoints."""
