# The cached features of `model`, which stays frozen.
_target_: byop_lightning.CachedFeatures
adapter_dim: ${oc.select:variant.adapter_dim,null}
