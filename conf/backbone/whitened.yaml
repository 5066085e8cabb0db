_target_: byop_lightning.WhitenedConvNet
widths: [32, 64, 128, 128]
pooled: [0, 2]
