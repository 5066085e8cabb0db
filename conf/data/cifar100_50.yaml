# @package _global_
defaults:
  - override /recipe: paper

data:
  _target_: byop_lightning.BenchmarkDataModule
  name: cifar100_50
  ir: ${ir}
  head_size: null
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  root: null
