"""A backbone's features of unaugmented images, outside of training."""

import numpy as np
import torch
from torch import Tensor

from byop_lightning.networks.backbones import Backbone


@torch.no_grad()
def extract_features(backbone: Backbone, inputs: Tensor) -> np.ndarray:
    """From uint8 images or cached features [N, ...] to float32 [N, D]. No other rank takes part."""
    was_training, device = backbone.training, backbone.mean.device
    backbone.eval()
    features = np.empty((len(inputs), backbone.feature_dim), np.float32)
    size = 256 if inputs[:1].numel() < 4096 else 32
    with torch.autocast(device.type, enabled=False):
        for start in range(0, len(inputs), size):
            rows = inputs[start : start + size].to(device)
            rows = rows / 255 if rows.dtype == torch.uint8 else rows
            features[start : start + size] = backbone(rows).cpu().numpy()
    backbone.train(was_training)
    return features
