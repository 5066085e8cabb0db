# @package _global_
# CUB under the GCD protocol: half of the images of 100 of its classes have labels.
defaults:
  - override /recipe: last_block

ir: 1
open_pool: true
data:
  _target_: byop_lightning.CubDataModule
  folder: null
  ir: ${ir}
  novel_ir: null
  head_size: null
  profile: exponential
  known_in_pool: 0.5
  test_size: null
  holdout_base: null
  side: ${oc.select:backbone.side,64}
