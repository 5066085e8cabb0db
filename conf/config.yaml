# docs/config.md explains the keys. Later entries may override earlier ones, so a data set can
# choose its recipe. ${share:S,N} is S times N, rounded up.
defaults:
  - _self_
  - tuned
  - prior: uniform
  - labeler: sinkhorn
  - loss: fixed
  - logger: csv
  - backbone: small
  - recipe: quick
  - optional recipe/on_data: ${recipe}_${data}
  - experiment: uno_byop
  - data: digits
  - optimizer: default
  - trainer: default
  - callbacks: none
  - override hydra/hydra_logging: none

# Left empty, a folder is named after its settings.
hydra:
  run: {dir: ""}
  sweep: {dir: ""}
  sweeper: {params: {}}  # Hydra cannot add to its own default of null.

config_version: 3
seed: 0
epochs: ${recipe_epochs}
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
  side: auto
  crop: false
  features: pooled
  merging: auto

accelerator: auto
devices: 1
precision: auto
compile: false

cache_dir: null
checkpoint_seconds: 30
overwrite: false
dry_run: false
export: null

augment:
  padding: 4
  reflect: false
  min_area: ${tuned.min_area}
  flip: true
  jitter_odds: 0.5
  jitter: [0.3, 0.3, 0.15, 0.1]
  grey_odds: 0.1
neighbor_views:
  neighbors: 10
  dropout: 0.1

schedule: [pretraining, discovery]
stages:
  pretraining:
    objective:
      _target_: byop_lightning.CosinePretraining
    epochs: ${pretrain_epochs}
    num_views: 2
    batching:
      batch_size: ${batch_size}
      labeled_only: true
    optimization:
      lr: ${lr}
      weight_decay: 1.0e-4
  discovery:
    objective: ${method}
    epochs: ${epochs}
    num_views: 2
    batching:
      batch_size: ${batch_size}
    optimization:
      lr: ${lr}
      weight_decay: 1.5e-4
