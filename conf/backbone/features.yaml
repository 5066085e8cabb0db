# @package _global_
# The cached features of `model`, which stays frozen.
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: ${oc.select:variant.adapter_dim,null}
tuned:
  features: auto
  rs:
    schedule: [pretraining, discovery]  # Features cannot be rotated.
