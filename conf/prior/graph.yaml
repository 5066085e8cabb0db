_target_: byop_lightning.training.feature_priors.GraphPriorCallback
refresh_every: 5
