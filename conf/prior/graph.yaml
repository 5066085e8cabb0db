_target_: byop_lightning.GraphPriorCallback
refresh_every: ${tuned.graph_refresh_every}
