"""A user's backbone and data set, as they were written for release e0e5ae5."""

import torch
from sklearn.datasets import load_digits

from byop_lightning import Backbone, LongTailDataModule


class RawPixels(Backbone):
    def __init__(self, mean, std):
        super().__init__(mean, std)
        self.feature_dim = 8
        self.layer = torch.nn.Linear(3 * 64, 8)
        self.norm = torch.nn.BatchNorm1d(8)

    def forward(self, images):
        return self.norm(self.layer(images.flatten(1)))


class UnevenDigits(LongTailDataModule):
    def load(self, split):
        if split == "test":
            return None
        digits = load_digits()
        sizes = [80, 20, 5, 70, 20, 5]
        rows = [
            row for x, size in enumerate(sizes) for row in (digits.target == x).nonzero()[0][:size]
        ]
        return (15 * digits.images[rows]).astype("uint8"), digits.target[rows]
