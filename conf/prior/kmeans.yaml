_target_: byop_lightning.KMeansPriorCallback
refresh_every: 10
