_target_: byop_lightning.DynamicTempCE
temperature: 0.1
