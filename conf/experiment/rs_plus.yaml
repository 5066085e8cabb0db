# @package _global_
defaults:
  - rs
  - _self_

method:
  _target_: byop_lightning.RSPlus
  incremental: 0.05
  consistency: ${by:recipe,{paper:${by:data,{cifar10:5,else:25}},else:5}}
  ramp_epochs: ${by:recipe,{paper:${by:data,{cifar10:50,else:300}},else:${share:0.25,${epochs}}}}

# Beyond CIFAR-10, the paper's discovery stage takes twice the epochs at twice the batch size.
epochs: ${by:recipe,{paper:${by:data,{cifar10:200,else:400}},else:${recipe_epochs}}}
stages:
  discovery:
    batching:
      batch_size: ${share:${by:recipe,{paper:${by:data,{cifar10:1,else:2}},else:1}},${batch_size}}
