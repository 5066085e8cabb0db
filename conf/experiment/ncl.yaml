# @package _global_
defaults:
  - rs
  - _self_

method:
  _target_: byop_lightning.NCL
  threshold: 0.95
  queue_size: ${by:recipe,{paper:2000,else:500}}
  # NCL's authors advise against hard negatives on CIFAR-10.
  hard_negatives: ${by:data,{cifar10:0,else:${by:recipe,{paper:400,else:100}}}}
  easy_negatives: ${by:recipe,{paper:${by:data,{cifar10:50,else:400}},else:50}}
