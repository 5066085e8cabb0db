# @package _global_
# Any file of features with their classes, as a benchmark.
defaults:
  - override /recipe: frozen

data:
  _target_: byop_lightning.ClassFeaturesDataModule
  file: null
  labels: null
  label_column: null
  encoding: utf-8
  ir: ${ir}
  head_size: auto
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  num_base: null
  novel_classes: null
