# @package _global_
# ClassDiscovery finds the clusters in the backbone's features, and UNO's heads learn them. A
# backbone that trains first learns its features from many equal clusters. tuned.yaml has the values
# that depend on the recipe.
defaults:
  - uno
  - _self_
  - override /prior: graph
  - override /labeler: partition

schedule: ${tuned.adaptive.schedule}
epochs: ${tuned.adaptive.epochs}
augment:
  min_area: ${tuned.adaptive.min_area}
stages:
  fine_clusters:
    objective:
      _target_: byop_lightning.FineClustering
      num_clusters: ${tuned.adaptive.num_fine_clusters}
    epochs: ${share:${tuned.adaptive.fine_per_discovery_epoch},${epochs}}
    num_views: 2
    augment: ${oc.select:stages.discovery.augment,{}}
    fixed_views: ${oc.select:stages.discovery.fixed_views,null}
    batching:
      batch_size: ${batch_size}
      max_labeled_share: 0.2
      min_steps: ${oc.select:stages.discovery.batching.min_steps,1}
    optimization: ${stages.discovery.optimization}
    callbacks:
      recalibration:
        _target_: byop_lightning.BatchNormRecalibration
tuned:
  graph_refresh_every: ${tuned.adaptive.refresh_every}
  sinkhorn_from: ${tuned.adaptive.sinkhorn_from}
  laptop:
    pretrain_epochs: 10
    widths: [64, 128, 256, 256]
