# @package _global_
# Neighbourhood contrastive learning (Zhong et al., CVPR 2021), in the stages of RS.
defaults:
  - rs
  - _self_

method:
  _target_: byop_lightning.NCL
  threshold: 0.95
  queue_size: ${tuned.ncl.queue_size}
  hard_negatives: ${tuned.ncl.hard_negatives}
  easy_negatives: ${tuned.ncl.easy_negatives}
