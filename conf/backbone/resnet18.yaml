_target_: byop_lightning.ResNet18
padded_shortcuts: ${oc.select:variant.padded_shortcuts,false}
