# @package _global_
defaults:
  - override /recipe: quick

data:
  _target_: byop_lightning.BenchmarkDataModule
  name: fashion_mnist
  ir: ${ir}
  head_size: null
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  root: null
augment: {padding: 2, grey_odds: 0}
