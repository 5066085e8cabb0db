"""Large pools that resemble real features."""

from pathlib import Path

import numpy as np

from byop_lightning.utils.blocks import blocks
from experiments.pools.splits import Split, split_of

SMALLEST = 50


def tail_sizes(count: int, total: int) -> np.ndarray:
    """Return `count` class sizes that fall exponentially to `SMALLEST`, and sum to `total`."""
    ratios = np.geomspace(1.0001, total, 10_000)[:, None] ** np.linspace(1, 0, count)
    sizes = (SMALLEST * ratios[(SMALLEST * ratios.sum(axis=1) <= total).sum() - 1]).astype(int)
    sizes[0] += total - sizes.sum()
    return sizes


def large_split(file: Path, total: int, seed: int = 0) -> Split:
    """Draw `total` rows from the classes of a real set, of which half have 20 labels each.

    A class is a Gaussian around its real mean. Its covariance is half its own real one, and half
    that within all classes, since a few dozen images span only a few dozen directions.
    """
    real = split_of(file, seed)
    random = np.random.default_rng(seed)
    classes = range(real.num_classes)
    means = np.array([real.features[real.truth == each].mean(axis=0) for each in classes])
    residuals = real.features - means[real.truth]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / (len(residuals) - len(means)))
    shared = (axes * np.sqrt(variances.clip(0) / 2)).T
    truth = random.permutation(
        np.repeat(classes, random.permutation(tail_sizes(len(means), total)))
    )
    features = np.empty((total, means.shape[1]), np.float32)
    given = np.full(total, -1)
    for each in classes:
        rows = np.flatnonzero(truth == each)
        own = residuals[real.truth == each]
        factors = np.r_[shared, own / np.float32(np.sqrt(2 * (len(own) - 1)))]
        for part in blocks(len(rows)):
            noise = random.standard_normal((len(rows[part]), len(factors)), np.float32)
            features[rows[part]] = means[each] + noise @ factors
        if each < real.num_known:
            given[rows[:20]] = each
    return Split(features, truth, given)


def smallest_classes(split: Split, labels: np.ndarray, count: int = 10) -> list[float]:
    """Return the F1 score of the `count` smallest classes that have no labels, smallest first."""
    sizes = np.bincount(split.truth)
    hits = split.hits(labels)
    scores = []
    for each in split.num_known + np.argsort(sizes[split.num_known :], kind="stable")[:count]:
        found = labels[hits & (split.truth == each)]
        cluster = (labels == found[0]).sum() if len(found) else 0
        scores.append(2 * len(found) / (sizes[each] + cluster))
    return scores
