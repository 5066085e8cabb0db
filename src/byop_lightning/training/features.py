"""A backbone's features of unaugmented images, outside of training."""

import numpy as np
import torch
from torch import Tensor

from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.data.batches import unaugmented


@torch.no_grad()
def extract_features(backbone: Backbone, inputs: Tensor, rows: np.ndarray) -> np.ndarray:
    """Run `backbone` on `inputs[rows]`, and return float32 [len(rows), D]. One rank does it all."""
    was_training = backbone.training
    device = backbone.mean.device
    backbone.eval()
    features = np.empty((len(rows), backbone.feature_dim), np.float32)
    start = 0
    with torch.autocast(device.type, enabled=False):
        for batch in unaugmented(inputs, rows, device):
            features[start : start + len(batch)] = backbone(batch).cpu().numpy()
            start += len(batch)
    backbone.train(was_training)
    return features
