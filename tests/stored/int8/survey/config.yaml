config_version: 3
seed: 0
epochs: 25
ir: 10
num_novel: auto
granularity: 1
open_pool: true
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
    epochs: 5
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
        _target_: byop_lightning.PartitionLabeler
        sinkhorn_from: null
      criterion:
        _target_: byop_lightning.FixedTempCE
        temperature: 0.1
      num_heads: 4
      hidden_dim: 128
      projection_dim: 64
      overclustering: 1
    epochs: 25
    num_views: 2
    batching:
      batch_size: 256
      min_steps: 10
      max_labeled_share: 0.2
    optimization:
      lr: 0.3
      weight_decay: 0.003
      warmup_epochs: 3
  fine_clusters:
    objective:
      _target_: byop_lightning.FineClustering
      num_clusters: 100
    epochs: 90
    num_views: 2
    augment: {}
    fixed_views: null
    batching:
      batch_size: 256
      max_labeled_share: 0.2
      min_steps: 10
    optimization:
      lr: 0.3
      weight_decay: 0.003
      warmup_epochs: 3
    callbacks:
      recalibration:
        _target_: byop_lightning.BatchNormRecalibration
prior:
  _target_: byop_lightning.GraphPriorCallback
  refresh_every: 5
labeler:
  _target_: byop_lightning.PartitionLabeler
  sinkhorn_from: null
loss:
  _target_: byop_lightning.FixedTempCE
  temperature: 0.1
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
backbone:
  _target_: byop_lightning.CachedFeatures
  adapter_dim: null
pretrain_epochs: 5
recipe_epochs: 25
batch_size: 256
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
    _target_: byop_lightning.PartitionLabeler
    sinkhorn_from: null
  criterion:
    _target_: byop_lightning.FixedTempCE
    temperature: 0.1
  num_heads: 4
  hidden_dim: 128
  projection_dim: 64
  overclustering: 1
data:
  _target_: byop_lightning.TableDataModule
  file: /data/framed/pool.csv
  truth: null
  unlabeled: null
  images: null
  path_column: null
  label_column: none
  group_column: null
  group_pattern: null
  date_format: '%d/%m/%Y'
  encoding: utf-8
  side: 64
optimizer: {}
trainer:
  _target_: lightning.pytorch.Trainer
callbacks: {}
choices:
  experiment: adaptive
  data: table
  recipe: frozen
  prior: graph
  labeler: partition
  loss: fixed
  backbone: features
  logger: csv
