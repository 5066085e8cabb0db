# @package _global_
defaults:
  - override /backbone: resnet18

pretrain_epochs: 200
recipe_epochs: 200
batch_size: 256
lr: 0.2
mu: 0.99
validate_every: 10
heads: {num_heads: 4, hidden_dim: 2048, projection_dim: 256}
stages:
  pretraining:
    optimization: {warmup_epochs: 10}
  discovery:
    optimization: {warmup_epochs: 10}
