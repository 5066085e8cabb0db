# @package _global_
pretrain_epochs: 20
recipe_epochs: 60
lr: 0.05
mu: 0.95
validate_every: 20
heads: {hidden_dim: 256, projection_dim: 128}
tuned:
  adaptive: {epochs: 50, fine_per_discovery_epoch: 1, num_fine_clusters: 20, min_area: 0.4}
  rs: {rotation_epochs: 20, pretrain_epochs: 20}
