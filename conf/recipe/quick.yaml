# @package _global_
defaults:
  - override /backbone: small

pretrain_epochs: ${by:data,{digits:20,else:15}}
recipe_epochs: ${by:data,{digits:40,else:25}}
batch_size: ${by:data,{digits:128,else:256}}
lr: ${by:data,{digits:0.05,else:0.2}}
mu: ${by:data,{digits:0.9,else:0.97}}
validate_every: ${by:data,{digits:20,else:10}}
heads: {num_heads: 4, hidden_dim: 256, projection_dim: 128}
stages:
  pretraining:
    optimization: {warmup_epochs: 3}
  discovery:
    optimization: {warmup_epochs: 3}
