# It watches the loss, since the scores are made from novel labels.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: loss
  patience: 10
  check_on_train_epoch_end: true
