# @package _global_
# SimGCD (Wen et al., ICCV 2023): one stage, which sorts an open pool by itself.
defaults:
  - override /labeler: null
  - override /loss: null

method:
  _target_: byop_lightning.SimGCD
  labeler:
    _target_: byop_lightning.MarginalTarget
    most_trust: 0.6
    half_spread: 0.63
  entropy_weight: ${tuned.simgcd.entropy_weight}
  teacher_epochs: ${share:0.15,${epochs}}
  open_pool: ${open_pool}
  hidden_dim: ${heads.hidden_dim}
  projection_dim: ${heads.projection_dim}

standalone: true
lr: ${tuned.simgcd.lr}
epochs: ${tuned.simgcd.epochs}
schedule: [discovery]
stages:
  discovery:
    batching:
      labeled_share: 0.5
      max_labeled_share: null
      min_steps: ${tuned.simgcd.min_steps}
    optimization:
      warmup_epochs: 0
      min_lr: 1.0e-4
      weight_decay: 5.0e-5
      decays_vectors: false
tuned:
  open_pool: true
  byop:
    # The prototypes first settle on the classes under the uniform prior.
    warmup_epochs: ${share:0.375,${epochs}}
