"""A backbone's features of unaugmented images, outside of training."""

import numpy as np
import torch
from torch import Tensor

from byop_lightning.clustering.graph import whitened
from byop_lightning.data.batches import unaugmented
from byop_lightning.data.module import DiscoveryDataModule
from byop_lightning.networks.backbones import Backbone

WHITENING_SAMPLE = 20_000


@torch.no_grad()
def extract_features(backbone: Backbone, inputs: Tensor, rows: np.ndarray) -> np.ndarray:
    """Float32 [len(rows), D], of uint8 images or cached features. No other rank takes part."""
    was_training, device = backbone.training, backbone.mean.device
    backbone.eval()
    features = np.empty((len(rows), backbone.feature_dim), np.float32)
    start = 0
    with torch.autocast(device.type, enabled=False):
        for batch in unaugmented(inputs, rows, device):
            features[start : start + len(batch)] = backbone(batch).cpu().numpy()
            start += len(batch)
    backbone.train(was_training)
    return features


def graph_points(backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray) -> np.ndarray:
    """The features of the training images at `rows`, `whitened` by the labelled ones."""
    known = np.arange(0, data.num_labeled, 1 + data.num_labeled // WHITENING_SAMPLE)
    features, labeled = (extract_features(backbone, data.inputs, each) for each in (rows, known))
    return whitened(features, labeled, data.labels[known])
