"""Made-up features whose right answer is plain."""

import numpy as np

from byop_lightning.clustering.neighbors import centered


def blobs(sizes, noise=0.1, width=48, seed=0):
    random = np.random.default_rng(seed)
    classes = np.repeat(range(len(sizes)), sizes)
    centers = np.eye(width) if len(sizes) <= width else centered(random.normal(size=(999, width)))
    return centers[classes] + random.normal(0, noise, (len(classes), width)), classes


def first_labels(classes, num_known, each=12):
    places = np.arange(len(classes)) - np.searchsorted(classes, classes)
    return np.where((classes < num_known) & (places < each), classes, -1)
