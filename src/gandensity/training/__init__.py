"""LeGAN's measures, the hooks that put them in a training loop, and the trainer."""
