# @package _global_
defaults:
  - override /backbone: resnet18

pretrain_epochs: 200
recipe_epochs: 200
batch_size: 256
lr: 0.2
mu: 0.99
validate_every: 10
heads: {num_heads: 4, hidden_dim: 2048, projection_dim: 256}
stages:
  pretraining:
    optimization: {warmup_epochs: 10}
  discovery:
    optimization: {warmup_epochs: 10}

# RS, RS+ and NCL follow their authors' CIFAR-100 scripts. They published none for the 50 / 50
# split or for Tiny-ImageNet. CIFAR-10 has values of its own, in on_data/.
tuned:
  adaptive: {epochs: 45, num_fine_clusters: 200}  # About 200 epochs in all.
  byop: {queue_size: 6000}
  rs:
    rotation_epochs: 200
    pretrain_epochs: 100
    pretrain_last_stage_only: true
    consistency: 50
    ramp_epochs: 150
  rs_plus:
    epochs: 400
    batch_size: ${share:2,${batch_size}}
    consistency: 25
    ramp_epochs: 300
  ncl: {queue_size: 2000, hard_negatives: 400, easy_negatives: 400}
