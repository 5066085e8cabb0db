seed: 0
epochs: 12
ir: 10
num_novel: 4
granularity: 1
open_pool: true
pretrained: null
previous: null
model:
  name: /data/birds/model
  side: 8
  crop: false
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
  padding: 4
  reflect: false
  min_area: 0.8
  flip: true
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
    epochs: 3
    num_views: 2
    batching:
      batch_size: 256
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
        _target_: byop_lightning.SinkhornPseudoLabeler
        epsilon: 0.05
        iterations: 3
      criterion:
        _target_: byop_lightning.DynamicTempCE
        temperature: 0.1
      num_heads: 1
      hidden_dim: 8
      projection_dim: 8
      overclustering: 1
    epochs: 12
    num_views: 2
    batching:
      batch_size: 256
      min_steps: 10
      max_labeled_share: 0.2
    optimization:
      lr: 0.3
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
pretrain_epochs: 3
recipe_epochs: 25
batch_size: 256
lr: 0.3
mu: 0.95
validate_every: 25
heads:
  num_heads: 1
  hidden_dim: 8
  projection_dim: 8
method:
  _target_: byop_lightning.UNO
  labeler:
    _target_: byop_lightning.SinkhornPseudoLabeler
    epsilon: 0.05
    iterations: 3
  criterion:
    _target_: byop_lightning.DynamicTempCE
    temperature: 0.1
  num_heads: 1
  hidden_dim: 8
  projection_dim: 8
  overclustering: 1
data:
  _target_: byop_lightning.FolderDataModule
  unlabeled: /data/birds/photos/pool
  labeled: /data/birds/photos/labeled
  truth: null
  images: null
  path_column: null
  label_column: null
  encoding: utf-8
  side: 64
choices:
  experiment: uno_byop
  data: folder
  recipe: frozen
  prior: estimated
  labeler: sinkhorn
  loss: dynamic
  backbone: features
  logger: csv
config_version: 2
