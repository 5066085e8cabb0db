# @package _global_
defaults:
  - override /backbone: whitened

pretrain_epochs: 30
recipe_epochs: 20
batch_size: 256
lr: 0.2
mu: 0.95
validate_every: 5
heads: {num_heads: 4, hidden_dim: 128, projection_dim: 64}
stages:
  pretraining:
    num_views: 1
    augment: {resized_side: null}
    optimization: {warmup_epochs: 0, optimizer: muon, matrix_lr: 0.08}
  discovery:
    callbacks:
      recalibration: {_target_: byop_lightning.BatchNormRecalibration}
    batching: {max_labeled_share: 0.35}
    augment: {resized_side: 24, min_area: 0.3, jitter_odds: 0.8, jitter: [0.4,0.4,0.4,0.1], grey_odds: 0.2}
    optimization: {warmup_epochs: 0, optimizer: muon, lr: 0.03, matrix_lr: 0.02}
tuned: {byop: {warmup_epochs: 2, queue_size: 3000}}
