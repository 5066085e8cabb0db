"""Functions of tensors. Nothing here knows Lightning or Hydra."""
