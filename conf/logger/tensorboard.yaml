_target_: lightning.pytorch.loggers.TensorBoardLogger
default_hp_metric: false
