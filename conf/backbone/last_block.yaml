# Fine-tunes `model` at the heads' rate. A DINOv2 also takes the tokens of fixed views.
_target_: byop_lightning.LastBlockBackbone
name: ${model.name}
side: ${model.side}
lr_scale: 1
