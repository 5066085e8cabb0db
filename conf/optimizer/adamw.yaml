# @package _global_
lr: 0.001
optimizer:
  optimizer: adamw
  weight_decay: 0.05
