_target_: byop_lightning.PriorBootstrapCallback
mu: ${mu}
queue_size: ${by:recipe,{paper:6000,else:null}}  # null is one epoch
warmup_epochs: 5
