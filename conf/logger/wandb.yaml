_target_: byop_lightning.outputs.wandb_log.WandbLog
project: byop-lightning
entity: null
