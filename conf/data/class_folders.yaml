# @package _global_
# Any folder of classes, as a benchmark.
defaults:
  - override /recipe: frozen

data:
  _target_: byop_lightning.ClassFoldersDataModule
  folder: null
  ir: ${ir}
  head_size: auto
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  num_base: null
  novel_classes: null
  side: ${oc.select:backbone.side,64}
