"""Fitting batch norm to the images that evaluation sees."""

from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.optim.swa_utils import update_bn

from byop_lightning.training.data.batches import unaugmented
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.training.priors import data_of

# Whole batches of evaluation, so that none is too small to have a variance.
_NUM_IMAGES = 1024


class BatchNormRecalibration(Callback):
    """Measures batch norm's statistics on unaugmented training images, after each epoch.

    The running averages describe the views. Where those are smaller than the images or strongly
    augmented, they suit evaluation badly. Training never reads the averages, so it stays the same.
    """

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Not at the epoch's end: validation runs before that hook.
        is_cut_short = trainer.should_stop or trainer.global_step == trainer.max_steps
        if not (trainer.is_last_batch or is_cut_short):
            return
        assert isinstance(pl_module, PretrainingModule)
        inputs = data_of(trainer).inputs
        # All ranks take the same images, and so keep the same statistics.
        rows = np.random.default_rng(0).integers(len(inputs), size=_NUM_IMAGES)
        batches = unaugmented(inputs, rows, pl_module.device)
        update_bn((images[None] for images in batches), pl_module.objective)
