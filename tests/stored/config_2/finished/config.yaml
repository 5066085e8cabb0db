seed: 0
epochs: 6
ir: 10
num_novel: null
open_pool: false
pretrained: null
model:
  name: model
  side: 8
accelerator: cpu
devices: 1
precision: float32
compile: false
cache_dir: null
checkpoint_seconds: 0
overwrite: false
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
      min_steps: 10
    optimization:
      lr: 0.05
      weight_decay: 0.0001
      warmup_epochs: 0
  discovery:
    objective:
      _target_: byop_lightning.ComEx
      labeler:
        _target_: byop_lightning.SinkhornPseudoLabeler
        epsilon: 0.05
        iterations: 3
      criterion:
        _target_: byop_lightning.DynamicTempCE
        temperature: 0.1
      num_heads: 2
      hidden_dim: 8
      projection_dim: 4
      overclustering: 1
      queue_size: 10
    epochs: 6
    num_views: 2
    batching:
      batch_size: 32
      min_steps: 10
      max_labeled_share: 0.2
    optimization:
      lr: 0.05
      weight_decay: 0.003
      warmup_epochs: 3
prior:
  _target_: byop_lightning.PriorBootstrapCallback
  mu: 0.95
  queue_size: null
  warmup_epochs: 5
labeler:
  _target_: byop_lightning.SinkhornPseudoLabeler
  epsilon: 0.05
  iterations: 3
loss:
  _target_: byop_lightning.DynamicTempCE
  temperature: 0.1
logger: {}
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: null
pretrain_epochs: 2
recipe_epochs: 25
batch_size: 32
lr: 0.05
mu: 0.95
validate_every: 25
heads:
  num_heads: 2
  hidden_dim: 8
  projection_dim: 4
method:
  _target_: byop_lightning.ComEx
  labeler:
    _target_: byop_lightning.SinkhornPseudoLabeler
    epsilon: 0.05
    iterations: 3
  criterion:
    _target_: byop_lightning.DynamicTempCE
    temperature: 0.1
  num_heads: 2
  hidden_dim: 8
  projection_dim: 4
  overclustering: 1
  queue_size: 10
data:
  _target_: byop_lightning.BenchmarkDataModule
  name: digits
  ir: 10
  head_size: 30
  profile: exponential
  known_in_pool: 0
  test_size: 10
  root: null
choices:
  experiment: comex_byop
  data: digits
  recipe: frozen
  prior: estimated
  labeler: sinkhorn
  loss: dynamic
  backbone: features
  logger: csv
config_version: 2
