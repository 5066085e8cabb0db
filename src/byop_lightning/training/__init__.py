"""The LightningModules, their callbacks and checkpoints."""
