# The clusters that prior=graph or prior=kmeans finds are the targets.
_target_: byop_lightning.PartitionLabeler
sinkhorn_from: ${tuned.sinkhorn_from}
