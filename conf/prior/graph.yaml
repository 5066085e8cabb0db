_target_: byop_lightning.GraphPriorCallback
refresh_every: 5
