# Trains any of timm.list_models() from scratch. Further keys go to timm.create_model.
_target_: byop_lightning.TimmBackbone
name: null
input_size: null
