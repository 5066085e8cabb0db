_target_: byop_lightning.SmallConvNet
widths: [16, 32, 64, 128]
