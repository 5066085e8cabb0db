model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: loss
  save_on_train_epoch_end: true
