"""How strongly to correct the logits for the class sizes, judged on labelled training images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from byop_lightning.training.data.batches import unaugmented
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.methods.base import Prediction

STRENGTHS = (1.0, 0.75, 0.5, 0.25, 0.0)
"""Strongest first. 1 is the paper's, and 0 changes nothing."""
TOLERANCE = 0.005
"""A network that has fitted its training images scores alike at all strengths, and so gets 1."""
IMAGES_PER_CLASS = 100


def best_strength(logits: Tensor, classes: Tensor, prior: Tensor) -> float:
    """Find the largest strength whose class-averaged accuracy is about the best.

    Args:
        logits: Of labelled images, [N, Cb].
        classes: Their labels, [N].
        prior: Each class's share of all labels, [Cb].
    """
    sizes = torch.bincount(classes)
    weights = 1 / (sizes[classes] * sizes.count_nonzero())
    accuracies = {
        strength: float(weights[(logits - strength * prior.log()).argmax(dim=1) == classes].sum())
        for strength in STRENGTHS
    }
    enough = max(accuracies.values()) - TOLERANCE
    return next(strength for strength in STRENGTHS if accuracies[strength] >= enough)


def measure_strength(
    predict: Callable[[Tensor], Prediction], data: DiscoveryDataModule, prior: Tensor
) -> float:
    """Run `predict` on some labelled images of each class, and return their `best_strength`."""
    classes = data.labeled.classes
    if len(classes) == 0:
        return STRENGTHS[0]
    rows = np.concatenate(
        [np.flatnonzero(classes == each)[:IMAGES_PER_CLASS] for each in range(data.num_base)]
    )
    logits = [predict(batch).base for batch in unaugmented(data.inputs, rows, prior.device)]
    return best_strength(torch.cat(logits).cpu(), torch.from_numpy(classes[rows]), prior.cpu())
