"""Functions of tensors and arrays. Nothing here knows Lightning or Hydra."""
