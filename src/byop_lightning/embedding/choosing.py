"""Settling `model.features=auto` on a sample of the images.

Features are compared by how well held-out labels find their own class.

Axes: N rows, L labelled rows among them, D features.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.preprocessing import normalize

from byop_lightning.clustering.copies import find_copies
from byop_lightning.clustering.groups import folds_of, number_groups, weights_of
from byop_lightning.clustering.ridge import stratified_sample
from byop_lightning.clustering.whitening import Whitening
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import (
    AUTO,
    INT8,
    NO_MERGING,
    POOLED,
    Extraction,
    describe_output,
)
from byop_lightning.embedding.trials import quickest_pass
from byop_lightning.utils.ranks import from_first_rank

log = logging.getLogger(__name__)

MAX_LABELED = 1000
"""The largest sample of labels, which is enough to tell apart candidates that differ by a point."""
MAX_UNLABELED = 300
"""The largest sample of unlabelled images, which the whitening needs beside a few labels."""
MIN_JUDGED = 10
"""With fewer labels that have a classmate, a lead says too little about the other classes."""
N_FOLDS = 20
"""The number of folds of the jackknife. A group stays in one fold."""
CHANCE = 0.01
"""The significance level of a candidate's lead. A false win costs little, so the level is not
corrected for the number of candidates."""
MIN_GAIN = 0.03
"""A smaller gain in average precision on the known classes may not hold for the new ones."""


@dataclass(frozen=True, kw_only=True)
class FeatureChoice:
    """Which features the labels favour.

    Attributes:
        best: The features to use.
        current: The features that stay unless others are clearly better.
        precision: The labels' mean average precision with each candidate, from 0 to 1. It is empty
            if the labels are too few to judge.
        accuracy: With each candidate, the share of the labelled images whose nearest other one is
            of their class.
    """

    best: str
    current: str
    precision: dict[str, float]
    accuracy: dict[str, float]


def sample_for_choice(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pick the rows to choose on. There are none if the `labels` [N], or -1, are too few."""
    labeled = np.sort(stratified_sample(labels, MAX_LABELED))
    if not _can_judge(labels[labeled], groups[labeled]):
        return labeled[:0]
    unlabeled = np.flatnonzero(labels < 0)
    places = np.linspace(0, len(unlabeled) - 1, min(len(unlabeled), MAX_UNLABELED))
    return np.r_[labeled, unlabeled[places.astype(int)]]


def choose_features(
    candidates: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, current: str
) -> FeatureChoice:
    """Leave the `current` features only for a candidate whose gain is beyond chance.

    Each labelled row ranks those of the other groups, after a whitening that has seen no label.
    So a candidate is judged as it would serve a new class.

    Args:
        candidates: Each kind of features, [N, D].
        labels: Each row's class, or -1, [N].
        groups: Each row's group, [N].
    """
    rows = np.flatnonzero(labels >= 0)
    if not _can_judge(labels[rows], groups[rows]):
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    folds = folds_of(labels, groups, N_FOLDS)[rows]
    precision = {}
    accuracy = {}
    without_fold = {}
    for name, features in candidates.items():
        if name == current or features.any(axis=1).all():  # A row of zeros has no direction.
            points = Whitening().fit_transform(features, groups=groups)[rows]
            ranking = _Ranking(points, labels[rows], groups[rows])
            accuracy[name] = ranking.accuracy()
            precision[name] = ranking.precision(np.ones(len(rows), bool))
            without_fold[name] = np.array([ranking.precision(folds != x) for x in np.unique(folds)])

    # A row is both a query and an answer to the others, so a plain standard error is too small.
    def is_clearly_better(name: str) -> bool:
        gains = without_fold[name] - without_fold[current]
        jackknife_error = gains.std() * np.sqrt(len(gains) - 1)
        margin = stats.t.isf(CHANCE, len(gains) - 1) * jackknife_error
        return precision[name] - precision[current] > max(MIN_GAIN, margin)

    best = max(filter(is_clearly_better, precision), key=precision.__getitem__, default=current)
    return FeatureChoice(best=best, current=current, precision=precision, accuracy=accuracy)


def _classmates(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the pairs of rows that share their class, but not their group, [L, L]."""
    return (labels[:, None] == labels) & (groups[:, None] != groups)


def _can_judge(labels: np.ndarray, groups: np.ndarray) -> bool:
    judged_groups = np.unique(groups[_classmates(labels, groups).any(axis=1)])
    return len(judged_groups) >= MIN_JUDGED and len(np.unique(labels)) > 1


class _Ranking:
    """For each labelled row, the rows of the other groups from the nearest on.

    Attributes:
        order: Those rows, [L, L]. The row's own group comes last, and never counts.
        hits: Which of them are of its class, [L, L].
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
        similarities = points @ points.T
        similarities[groups[:, None] == groups] = -np.inf
        classmates = _classmates(labels, groups)
        # Among ties the strangers come first, so that features which are all alike earn nothing.
        self.order = np.lexsort((classmates, -similarities), axis=1)
        self.hits = np.take_along_axis(classmates, self.order, axis=1)
        self._weights = weights_of(groups)

    def accuracy(self) -> float:
        """Return the share of the rows with a classmate whose nearest row is one."""
        return float(np.average(self.hits[:, 0], weights=self._weights * self.hits.any(axis=1)))

    def precision(self, is_kept: np.ndarray) -> float:
        """Return the mean average precision among the kept rows. Each group counts once."""
        is_listed = is_kept[self.order]
        hits = self.hits & is_listed
        rows, places = np.nonzero(hits)
        at_hits = hits.cumsum(axis=1)[rows, places] / is_listed.cumsum(axis=1)[rows, places]
        num_hits = hits.sum(axis=1)
        each = np.bincount(rows, at_hits, minlength=len(hits)) / num_hits.clip(1)
        weights = self._weights * is_kept * (num_hits > 0)
        return float(each @ weights / max(weights.sum(), 1e-12))


def unsettled(model: dict[str, Any], precision: str) -> Extraction:
    """Return the extraction that `precision` and the settings under `model` ask for, at first."""
    features = model["features"]
    merging = model["merging"]
    return Extraction(
        features=POOLED if features == AUTO else features,
        merging=NO_MERGING if merging == AUTO else merging,
        keeps_candidates=features == AUTO,
        is_int8=precision == INT8,
    )


def settle(
    encoder: FeatureEncoder,
    model: dict[str, Any],
    *,
    images: Sequence[Any],
    labels: np.ndarray,
    groups: Sequence[str],
    may_round: bool,
) -> FeatureEncoder:
    """Return the encoder that the settings under `model` ask for on these images, and log it.

    Args:
        labels: Each image's known class, or -1, [N].
        groups: Each image's group, or an empty string.
        may_round: Whether a trial may choose 8 bits.
    """
    encoder = quickest_pass(encoder, model, images, may_round)
    extraction = encoder.extraction
    if may_round and extraction.is_int8:
        log.info("To save time, the model computes in 8 bits (precision=int8).")
    if model["features"] != AUTO:
        return encoder
    choice = compare(encoder, images, labels, groups)
    line = f"Features: {describe_choice(choice)}"
    if extraction.merging != NO_MERGING:
        line += f" To save time, alike patches are merged (model.merging={extraction.merging})."
    log.info("%s", line)
    return encoder.extracting(replace(extraction, features=choice.best))


def compare(
    encoder: FeatureEncoder, images: Sequence[Any], labels: np.ndarray, groups: Sequence[str]
) -> FeatureChoice:
    """Judge the model's outputs against the one that `encoder` gives. See `settle`."""
    current = encoder.extraction.features
    numbers = number_groups(np.array(groups, object), len(labels))
    rows = sample_for_choice(labels, numbers)
    if len(rows) == 0 or not encoder.taps:
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    candidates, failures = encoder.candidates([images[row] for row in rows])
    readable = np.array([place for place in range(len(rows)) if place not in failures], int)

    def choose() -> FeatureChoice:
        # A copy would find its own class with any features.
        originals = find_copies(normalize(candidates[current][readable])).originals
        places = readable[np.unique(originals)]
        kept = {name: features[places] for name, features in candidates.items()}
        return choose_features(kept, labels[rows[places]], numbers[rows[places]], current)

    if len(readable) == 0:
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    return from_first_rank(choose)


def describe_choice(choice: FeatureChoice) -> str:
    """Say which features were chosen, and why."""
    name = f"{describe_output(choice.best)} ({choice.best})"
    if not choice.precision:
        return f"{name}, as there are too few labels, or no other outputs, to choose by."
    if choice.best == choice.current:
        return f"{name}, as the labels show no other to be clearly better."
    return (
        f"{name}. With those, {choice.accuracy[choice.best]:.0%} of the held-out labels find their "
        f"own class, and {choice.accuracy[choice.current]:.0%} with "
        f"{describe_output(choice.current)}."
    )
