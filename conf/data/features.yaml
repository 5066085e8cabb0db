# @package _global_
defaults:
  - override /recipe: frozen
  - override /experiment: adaptive

num_novel: auto
open_pool: ${tuned.open_pool}
data:
  _target_: byop_lightning.FeatureDataModule
  file: null
  labels: null
  truth: null
  images: null
