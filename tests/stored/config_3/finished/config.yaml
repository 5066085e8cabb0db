config_version: 3
seed: 0
epochs: 6
ir: 10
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
checkpoint_seconds: 0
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
  grey_odds: 0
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
    epochs: 2
    num_views: 2
    batching:
      batch_size: 32
      labeled_only: true
    optimization:
      lr: 0.05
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
        _target_: byop_lightning.DynamicTempCE
        temperature: 0.1
      num_heads: 4
      hidden_dim: 8
      projection_dim: 4
      overclustering: 1
    epochs: 6
    num_views: 2
    batching:
      batch_size: 32
    optimization:
      lr: 0.05
      weight_decay: 0.00015
      warmup_epochs: 3
prior:
  _target_: byop_lightning.PriorBootstrapCallback
  mu: 0.95
  queue_size: null
  warmup_epochs: 0
labeler:
  _target_: byop_lightning.SinkhornPseudoLabeler
  epsilon: 0.05
  iterations: 3
  marginal: floored
loss:
  _target_: byop_lightning.DynamicTempCE
  temperature: 0.1
logger: {}
backbone:
  _target_: byop_lightning.SmallConvNet
  widths:
  - 4
  - 8
pretrain_epochs: 2
recipe_epochs: 60
batch_size: 32
lr: 0.05
mu: 0.95
validate_every: 20
heads:
  num_heads: 4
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
    _target_: byop_lightning.DynamicTempCE
    temperature: 0.1
  num_heads: 4
  hidden_dim: 8
  projection_dim: 4
  overclustering: 1
data:
  _target_: byop_lightning.BenchmarkDataModule
  name: digits
  ir: 10
  head_size: 30
  profile: exponential
  known_in_pool: 0
  test_size: 10
  holdout_base: null
  root: null
optimizer: {}
trainer:
  _target_: lightning.pytorch.Trainer
callbacks: {}
choices:
  experiment: uno_byop
  data: digits
  recipe: quick
  prior: estimated
  labeler: sinkhorn
  loss: dynamic
  backbone: small
  logger: none
