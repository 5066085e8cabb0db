# @package _global_
defaults:
  - override /recipe: frozen
  - override /experiment: adaptive

num_novel: auto
open_pool: ${tuned.open_pool}
model:
  features: ${tuned.features}
data:
  _target_: byop_lightning.TableDataModule
  file: null
  truth: null
  unlabeled: null
  images: null
  path_column: null
  label_column: null
  group_column: null
  group_pattern: null
  date_format: null
  encoding: utf-8
  side: ${oc.select:backbone.side,64}
