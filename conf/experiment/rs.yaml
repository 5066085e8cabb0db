# @package _global_
# Ranking statistics (Han et al., ICLR 2020): learn rotations, then the base classes, then discover.
# tuned.yaml has the values that depend on the recipe.
defaults:
  - override /labeler: null
  - override /loss: null

method:
  _target_: byop_lightning.RS
  top_k: 5
  consistency: ${tuned.rs.consistency}
  ramp_epochs: ${tuned.rs.ramp_epochs}
variant: {padded_shortcuts: true, adapter_dim: 256}

batch_size: 128
lr: 0.1
rotation_epochs: ${tuned.rs.rotation_epochs}
pretrain_epochs: ${tuned.rs.pretrain_epochs}
augment: {min_area: null, jitter_odds: 0, grey_odds: 0}

schedule: ${tuned.rs.schedule}
stages:
  rotation:
    objective:
      _target_: byop_lightning.RotationPretraining
    epochs: ${rotation_epochs}
    num_views: 1
    batching:
      batch_size: ${batch_size}
    optimization:
      lr: ${lr}
      weight_decay: 5.0e-4
      nesterov: true
      milestones:
        - ${share:0.3,${rotation_epochs}}
        - ${share:0.6,${rotation_epochs}}
        - ${share:0.8,${rotation_epochs}}
      decay: 0.2
  pretraining:
    objective:
      _target_: byop_lightning.LinearPretraining
    num_views: 1
    optimization:
      milestones: [10, 20, 30, 40, 50, 60, 70, 80, 90]
      decay: 0.5
      last_stage_only: ${tuned.rs.pretrain_last_stage_only}
  discovery:
    augment:
      reflect: ${tuned.rs.reflect}
    optimization:
      weight_decay: 1.0e-4
      milestones: ["${share:0.85,${epochs}}"]
      decay: 0.1
      last_stage_only: true
