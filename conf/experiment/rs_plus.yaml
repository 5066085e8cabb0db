# @package _global_
# RS, with a base head that learns the clusters too.
defaults:
  - rs
  - _self_

method:
  _target_: byop_lightning.RSPlus
  incremental: 0.05
  consistency: ${tuned.rs_plus.consistency}
  ramp_epochs: ${tuned.rs_plus.ramp_epochs}

epochs: ${tuned.rs_plus.epochs}
stages:
  discovery:
    batching:
      batch_size: ${tuned.rs_plus.batch_size}
tuned: {open_pool: true}
