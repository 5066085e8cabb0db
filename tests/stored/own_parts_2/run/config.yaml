config_version: 2
seed: 0
epochs: 10
ir: 20
num_novel: null
granularity: 1
open_pool: false
standalone: false
pretrained: null
previous: null
logit_adjustment: fitted
model:
  name: facebook/dinov2-small
  side: 224
  crop: false
  features: pooled
  merging: auto
accelerator: auto
devices: 1
precision: float32
compile: false
cache_dir: null
checkpoint_seconds: 30
overwrite: false
dry_run: false
export: null
augment:
  padding: 1
  reflect: false
  min_area: 0.8
  flip: false
  jitter_odds: 0.5
  jitter:
  - 0.3
  - 0.3
  - 0.15
  - 0.1
  grey_odds: 0.1
neighbor_views:
  neighbors: 10
  dropout: 0.1
schedule:
- pretraining
- discovery
stages:
  pretraining:
    objective:
      _target_: byop_lightning.CosinePretraining
    epochs: 8
    num_views: 2
    batching:
      batch_size: 32
      labeled_only: true
    optimization:
      lr: 0.1
      weight_decay: 0.0001
      warmup_epochs: 3
  discovery:
    objective:
      _target_: byop_lightning.UNO
      labeler:
        _target_: byop_lightning.SinkhornPseudoLabeler
        epsilon: 0.05
        iterations: 3
        marginal: floored
      criterion:
        _target_: byop_lightning.FixedTempCE
        temperature: 0.1
      num_heads: 2
      hidden_dim: 8
      projection_dim: 4
      overclustering: 1
    epochs: 10
    num_views: 2
    batching:
      batch_size: 32
    optimization:
      lr: 0.1
      weight_decay: 0.00015
      warmup_epochs: 3
prior: {}
labeler:
  _target_: byop_lightning.SinkhornPseudoLabeler
  epsilon: 0.05
  iterations: 3
  marginal: floored
loss:
  _target_: byop_lightning.FixedTempCE
  temperature: 0.1
logger: {}
backbone:
  _target_: stored_parts.RawPixels
pretrain_epochs: 8
recipe_epochs: 14
batch_size: 32
lr: 0.1
mu: 0.99
validate_every: 10
heads:
  num_heads: 2
  hidden_dim: 8
  projection_dim: 4
method:
  _target_: byop_lightning.UNO
  labeler:
    _target_: byop_lightning.SinkhornPseudoLabeler
    epsilon: 0.05
    iterations: 3
    marginal: floored
  criterion:
    _target_: byop_lightning.FixedTempCE
    temperature: 0.1
  num_heads: 2
  hidden_dim: 8
  projection_dim: 4
  overclustering: 1
data:
  _target_: stored_parts.UnevenDigits
  ir: 20
  side: 8
optimizer: {}
trainer:
  _target_: lightning.pytorch.Trainer
callbacks: {}
choices:
  experiment: uno
  data: uneven
  recipe: quick
  prior: uniform
  labeler: sinkhorn
  loss: fixed
  backbone: raw
  logger: none
code: b621c474
