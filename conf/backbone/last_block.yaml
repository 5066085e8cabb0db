# Fine-tunes `model` at the heads' rate. A DINOv2 gets a lower one, and takes fixed views.
_target_: byop_lightning.LastBlockBackbone
name: ${model.name}
side: ${model.side}
lr_scale: auto
