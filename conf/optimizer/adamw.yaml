# @package _global_
lr: 0.001
optimizer:
  optimizer: adamw
  lr: ${lr}  # Also for a stage whose recipe gives it a rate of its own.
  weight_decay: 0.05
