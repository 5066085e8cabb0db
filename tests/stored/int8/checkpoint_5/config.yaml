config_version: 3
seed: 0
epochs: 8
ir: 10
num_novel: 4
granularity: 1
open_pool: false
standalone: false
pretrained: null
previous: null
logit_adjustment: fitted
model:
  name: /data/framed/model
  side: auto
  crop: false
  features: center_4
  merging: auto
accelerator: auto
devices: 1
precision: int8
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
    epochs: 4
    num_views: 2
    batching:
      batch_size: 16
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
        marginal: floored
      criterion:
        _target_: byop_lightning.FixedTempCE
        temperature: 0.1
      num_heads: 4
      hidden_dim: 128
      projection_dim: 64
      overclustering: 1
    epochs: 8
    num_views: 2
    batching:
      batch_size: 16
      min_steps: 10
      max_labeled_share: 0.2
    optimization:
      lr: 0.3
      weight_decay: 0.003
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
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: null
pretrain_epochs: 4
recipe_epochs: 25
batch_size: 16
lr: 0.3
mu: 0.95
validate_every: 25
heads:
  num_heads: 4
  hidden_dim: 128
  projection_dim: 64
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
  num_heads: 4
  hidden_dim: 128
  projection_dim: 64
  overclustering: 1
data:
  _target_: byop_lightning.FolderDataModule
  unlabeled: /data/framed/pool
  labeled: /data/framed/labeled
  truth: null
  images: null
  path_column: null
  label_column: null
  group_pattern: null
  encoding: utf-8
  side: 64
optimizer: {}
trainer:
  _target_: lightning.pytorch.Trainer
callbacks: {}
choices:
  experiment: uno
  data: folder
  recipe: frozen
  prior: uniform
  labeler: sinkhorn
  loss: fixed
  backbone: features
  logger: csv
