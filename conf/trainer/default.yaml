# Add any of Lightning's flags. docs/lightning.md says which stage gets them.
_target_: lightning.pytorch.Trainer
