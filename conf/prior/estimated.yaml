_target_: byop_lightning.PriorBootstrapCallback
mu: ${mu}
queue_size: ${tuned.byop.queue_size}
warmup_epochs: ${tuned.byop.warmup_epochs}
