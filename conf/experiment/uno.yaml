# @package _global_
# UNO (Fini et al., ICCV 2021): pretrain on the labels, then discover with a uniform prior.
method:
  _target_: byop_lightning.UNO
  labeler: ${labeler}
  criterion: ${loss}
  num_heads: ${heads.num_heads}
  hidden_dim: ${heads.hidden_dim}
  projection_dim: ${heads.projection_dim}
  overclustering: 1
tuned: {open_pool: true}
