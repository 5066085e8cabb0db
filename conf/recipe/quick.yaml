# @package _global_
# Digits has values of its own, in on_data/.
defaults:
  - override /backbone: small

pretrain_epochs: 8
recipe_epochs: 14
batch_size: 128
lr: 0.1
mu: 0.99
validate_every: 10
heads: {num_heads: 4, hidden_dim: 128, projection_dim: 64}
stages:
  pretraining:
    optimization: {warmup_epochs: 3}
  discovery:
    optimization: {warmup_epochs: 3}
