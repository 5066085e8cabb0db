# @package _global_
defaults:
  - override /recipe: frozen
  - override /experiment: adaptive

num_novel: auto
open_pool: ${tuned.open_pool}
data:
  _target_: byop_lightning.TableDataModule
  file: null
  truth: null
  side: ${oc.select:backbone.side,64}
