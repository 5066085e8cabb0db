# @package _global_
# SimGCD's recipe: only the last block of a pretrained transformer trains.
defaults:
  - override /backbone: last_block

pretrain_epochs: 0
recipe_epochs: 200
batch_size: 128
lr: 0.1
mu: 0.99
validate_every: ${epochs}
fixed_views: 4  # On a CPU. With null, each step makes new ones, as it does on a GPU.
heads: {num_heads: 4, hidden_dim: 2048, projection_dim: 256}
augment: {crop_share: 0.875, jitter_odds: 0, grey_odds: 0}
stages:
  pretraining:
    optimization: {last_stage_only: true}
  discovery:
    fixed_views: ${fixed_views}
    optimization: {last_stage_only: true}
tuned:
  adaptive: {epochs: 45}  # About 200 epochs in all.
