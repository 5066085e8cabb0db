_target_: byop_lightning.SinkhornPseudoLabeler
epsilon: 0.05
iterations: 3
marginal: floored
