# @package _global_
# ComEx (Yang et al., CVPR 2022): UNO's stages and heads, with two batch experts.
defaults:
  - uno
  - _self_

method:
  _target_: byop_lightning.ComEx
  queue_size: 500
