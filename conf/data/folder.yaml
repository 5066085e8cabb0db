# @package _global_
defaults:
  - override /recipe: frozen

data:
  _target_: byop_lightning.FolderDataModule
  unlabeled: null
  labeled: null
  truth: null
  side: ${oc.select:backbone.side,64}
