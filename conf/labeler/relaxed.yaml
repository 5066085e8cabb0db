_target_: byop_lightning.RelaxedLabeler
epsilon: 0.1
gamma: 1.0
iterations: 50
