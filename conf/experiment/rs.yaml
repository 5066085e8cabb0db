# @package _global_
# The paper values are those of the authors' CIFAR-10 and CIFAR-100 scripts. They published none
# for the 50 / 50 split or for Tiny-ImageNet, so those take CIFAR-100's.
defaults:
  - override /labeler: null
  - override /loss: null

method:
  _target_: byop_lightning.RS
  top_k: 5
  consistency: ${by:recipe,{paper:${by:data,{cifar10:5,else:50}},else:5}}
  ramp_epochs: ${by:recipe,{paper:${by:data,{cifar10:50,else:150}},else:${share:0.25,${epochs}}}}
variant: {padded_shortcuts: true, adapter_dim: 256}

batch_size: 128
lr: 0.1
rotation_epochs: ${by:recipe,{paper:200,else:${by:data,{digits:20,else:2}}}}
pretrain_epochs: ${by:recipe,{paper:100,frozen:5,else:${by:data,{digits:20,else:8}}}}
augment: {min_area: null, jitter_odds: 0, grey_odds: 0}

schedule: ${by:backbone,{features:[pretraining,discovery],else:[rotation,pretraining,discovery]}}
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
      # A few epochs of rotation leave early layers that are not yet worth keeping.
      last_stage_only: ${by:recipe,{paper:true,else:false}}
  discovery:
    augment:
      reflect: ${by:data,{cifar10:true,else:false}}
    optimization:
      weight_decay: 1.0e-4
      milestones: ["${share:0.85,${epochs}}"]
      decay: 0.1
      last_stage_only: true
