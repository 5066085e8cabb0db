# @package _global_
# For `byop_lightning.discover`, which supplies the images.
defaults:
  - override /recipe: frozen
  - override /experiment: adaptive

num_novel: auto
open_pool: ${tuned.open_pool}
model:
  features: ${tuned.features}
data:
  _target_: byop_lightning.ArrayDataModule
  side: ${oc.select:backbone.side,64}
