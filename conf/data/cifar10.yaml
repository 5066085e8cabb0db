# @package _global_
defaults:
  - override /recipe: paper

data:
  _target_: byop_lightning.BenchmarkDataModule
  name: cifar10
  ir: ${ir}
  head_size: null
  profile: exponential
  known_in_pool: 0
  test_size: null
  holdout_base: null
  root: null
tuned:
  rs: {reflect: true}
  ncl: {hard_negatives: 0}  # NCL's authors advise against them on CIFAR-10.
