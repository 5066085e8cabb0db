_target_: byop_lightning.ParametricTailLabeler
epsilon: 0.01
buffer_size: 2048
steps: 10
lr: 3000
pull: 0.002
