# @package _global_
defaults:
  - override /recipe: paper

data:
  _target_: byop_lightning.BenchmarkDataModule
  name: tiny_imagenet
  ir: ${ir}
  head_size: null
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  root: null
augment: {padding: 8}
tuned: {min_area: 0.6}
