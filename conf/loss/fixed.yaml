_target_: byop_lightning.FixedTempCE
temperature: 0.1
