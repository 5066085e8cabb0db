# @package _global_
# CIFAR-10 under the GCD protocol: half of the images of its first 5 classes have labels.
defaults:
  - override /recipe: last_block

ir: 1
open_pool: true
data:
  _target_: byop_lightning.BenchmarkDataModule
  name: cifar10
  ir: ${ir}
  novel_ir: null
  head_size: null
  profile: exponential
  known_in_pool: 0.5
  test_size: null
  holdout_base: null
  root: null
tuned:
  simgcd: {entropy_weight: 1}
