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
  path_column: null
  label_column: null
  group_column: null
  group_pattern: null
  date_format: null
  encoding: utf-8
  images: null
