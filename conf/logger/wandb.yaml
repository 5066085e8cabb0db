_target_: byop_lightning.WandbLog
project: byop-lightning
entity: null
