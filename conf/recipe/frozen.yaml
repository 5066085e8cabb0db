# @package _global_
defaults:
  - override /backbone: features

pretrain_epochs: 5
recipe_epochs: 25
batch_size: 256
lr: 0.3
mu: 0.95
validate_every: 25
heads: {num_heads: 4, hidden_dim: 128, projection_dim: 64}
stages:
  pretraining:
    batching: {min_steps: 10}
    optimization: {warmup_epochs: 0}
  discovery:
    # With fixed features, labelled images teach the novel heads little, and a batch that they
    # crowd leaves Sinkhorn too few rows to follow a long tail.
    batching: {min_steps: 10, max_labeled_share: 0.2}
    optimization: {warmup_epochs: 3, weight_decay: 3.0e-3}
tuned:
  rs: {pretrain_epochs: 5}
  # Prototypes that train alone need a high rate, or many of them never win an image.
  simgcd: {lr: 3, epochs: 40, min_steps: 25}
