# Fine-tunes `model`.
_target_: byop_lightning.PretrainedBackbone
name: ${model.name}
side: ${model.side}
lr_scale: 0.01
