# @package _global_
# CIFAR-10 from scratch on a CPU. docs/reproduce.md gives the reason for each value.
defaults:
  - override /backbone: whitened

pretrain_epochs: ${tuned.laptop.pretrain_epochs}
recipe_epochs: 20
batch_size: 256
lr: 0.015
mu: 0.9975
validate_every: 10
heads: {num_heads: 4, hidden_dim: 64, projection_dim: 16}
stages:
  pretraining:
    num_views: 1
    optimization:
      optimizer: muon
      lr: 0.2
      matrix_lr: 0.08
      warmup_epochs: 0
  discovery:
    augment:
      scale: 0.75
      min_area: 0.3
      jitter_odds: 0.8
      jitter: [0.4, 0.4, 0.4, 0.1]
      grey_odds: 0.2
    batching:
      max_labeled_share: 0.35
      min_steps: 64  # The prior moves in each step, and must get as far at ratio 100 as at 10.
    optimization:
      optimizer: muon
      matrix_lr: 0.015
      warmup_epochs: 0
    callbacks:
      recalibration:
        _target_: byop_lightning.BatchNormRecalibration
tuned:
  byop:
    queue_size: 1000
    warmup_epochs: 1
