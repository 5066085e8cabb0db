_target_: byop_lightning.WhitenedConvNet
widths: ${tuned.laptop.widths}
pooled: [0, 2]
