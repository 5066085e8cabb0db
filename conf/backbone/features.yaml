# @package _global_
# The cached features of `model`, which stays frozen.
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: ${oc.select:variant.adapter_dim,null}
tuned:
  features: auto
  adaptive:  # Fixed features cannot improve, so the heads only learn the graph's clusters.
    schedule: [pretraining, discovery]
    epochs: ${recipe_epochs}
    refresh_every: 5
    sinkhorn_from: null
  rs:
    schedule: [pretraining, discovery]  # Features cannot be rotated.
