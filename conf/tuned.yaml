# The values that a method takes from the recipe. These are those of quick and frozen. The files in
# recipe/, data/ and backbone/ change a few. A resolved config shows them where they are used.
tuned:
  min_area: 0.8
  open_pool: false  # On own data. Methods that can tell known from novel switch it on.
  features: pooled  # On own images. A frozen model lets the labels choose.
  graph_refresh_every: 5
  sinkhorn_from: null
  laptop:  # experiment=adaptive has a wider network, and spends its time after pretraining.
    pretrain_epochs: 30
    widths: [32, 64, 128, 128]
  adaptive:
    schedule: [pretraining, fine_clusters, discovery]
    epochs: ${share:0.5,${recipe_epochs}}
    fine_per_discovery_epoch: 3.6
    num_fine_clusters: 100
    min_area: ${tuned.min_area}
    refresh_every: ${epochs}
    sinkhorn_from: 0.2
  byop:
    queue_size: null  # One epoch.
    warmup_epochs: 5
  simgcd:
    lr: 0.1
    epochs: ${recipe_epochs}
    entropy_weight: 2
    min_steps: 1
  rs:
    schedule: [rotation, pretraining, discovery]
    rotation_epochs: 2
    pretrain_epochs: 8
    # A few epochs of rotation leave early layers that are not yet worth keeping.
    pretrain_last_stage_only: false
    consistency: 5
    ramp_epochs: ${share:0.25,${epochs}}
    reflect: false
  rs_plus:
    epochs: ${recipe_epochs}
    batch_size: ${batch_size}
    consistency: 5
    ramp_epochs: ${share:0.25,${epochs}}
  ncl:
    queue_size: 500
    hard_negatives: 100
    easy_negatives: 50
