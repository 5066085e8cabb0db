_target_: byop_lightning.training.feature_priors.KMeansPriorCallback
refresh_every: 10
