seed: 0
epochs: 6
ir: 10
num_novel: auto
granularity: 1
open_pool: true
pretrained: null
previous: null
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
      lr: 0.3
      weight_decay: 0.0001
      warmup_epochs: 0
  discovery:
    objective:
      _target_: byop_lightning.UNO
      labeler:
        _target_: byop_lightning.PartitionLabeler
      criterion:
        _target_: byop_lightning.FixedTempCE
        temperature: 0.1
      num_heads: 1
      hidden_dim: 8
      projection_dim: 4
      overclustering: 1
    epochs: 6
    num_views: 2
    batching:
      batch_size: 32
      min_steps: 10
      max_labeled_share: 0.2
    optimization:
      lr: 0.3
      weight_decay: 0.003
      warmup_epochs: 3
prior:
  _target_: byop_lightning.GraphPriorCallback
  refresh_every: 5
labeler:
  _target_: byop_lightning.PartitionLabeler
loss:
  _target_: byop_lightning.FixedTempCE
  temperature: 0.1
logger: {}
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: null
pretrain_epochs: 2
recipe_epochs: 25
batch_size: 32
lr: 0.3
mu: 0.95
validate_every: 25
heads:
  num_heads: 1
  hidden_dim: 8
  projection_dim: 4
method:
  _target_: byop_lightning.UNO
  labeler:
    _target_: byop_lightning.PartitionLabeler
  criterion:
    _target_: byop_lightning.FixedTempCE
    temperature: 0.1
  num_heads: 1
  hidden_dim: 8
  projection_dim: 4
  overclustering: 1
data:
  _target_: byop_lightning.BenchmarkDataModule
  name: digits
  ir: 10
  head_size: 30
  profile: exponential
  known_in_pool: 0.5
  test_size: 10
  root: null
choices:
  experiment: adaptive
  data: digits
  recipe: frozen
  prior: graph
  labeler: partition
  loss: fixed
  backbone: features
  logger: csv
config_version: 2
