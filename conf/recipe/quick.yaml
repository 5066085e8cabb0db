# @package _global_
defaults:
  - override /backbone: small

pretrain_epochs: ${by:data,{digits:20,else:8}}
recipe_epochs: ${by:data,{digits:60,else:14}}
batch_size: 128
lr: ${by:data,{digits:0.05,else:0.1}}
mu: ${by:data,{digits:0.95,else:0.99}}
validate_every: ${by:data,{digits:20,else:10}}
heads:
  num_heads: 4
  hidden_dim: ${by:data,{digits:256,else:128}}
  projection_dim: ${by:data,{digits:128,else:64}}
stages:
  pretraining:
    optimization: {warmup_epochs: 3}
  discovery:
    optimization: {warmup_epochs: 3}
