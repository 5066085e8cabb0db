# @package _global_
defaults:
  - uno
  - _self_

method:
  _target_: byop_lightning.ComEx
  queue_size: 500
