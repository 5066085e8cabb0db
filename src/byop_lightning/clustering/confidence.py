"""How sure each label is: confidence and its calibration, junk, and labels that look wrong.

Axes: N rows, P points, D features, K neighbours, M chosen rows, L labels, S signs of a guess.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, softmax, xlogy
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from byop_lightning.clustering.groups import one_hot
from byop_lightning.clustering.neighbors import rank_weights, similarities_to
from byop_lightning.clustering.ridge import held_out_scores
from byop_lightning.utils.blocks import mean_of

WEIGHTS = {"constant": -2.17, "margin": 3.12, "agreement": 0.9, "belief": 0.15, "pool": 2.27}
"""The weights of a guess's confidence after answers. experiments/pools/weights.py fits them."""
KNOWN_WEIGHTS = {"constant": -1.45, "lead": 4.0, "known": 0.44, "right": 0.49}
CLUSTER_WEIGHTS = {
    "constant": -3.3,
    "support": 1.06,
    "lead": 3.28,
    "own": 2.85,
    "pool": 4.71,
    "named": 0.69,
}
"""The logistic weights of a first fit's confidence, for known classes and for clusters."""
FENCE = 2.5
"""Tukey's fence for junk, in interquartile ranges above the upper quartile of the distances."""
SHARPNESS = 2
RIDGE = 0.1
MIN_LEAD = 0.2
"""A label looks wrong if another class's score is higher by this much."""
SHIFT_SPREAD = 0.45
"""The standard deviation, between data sets, of the bias in the guesses' log odds."""


def logistic(weights: dict[str, float], signs: dict[str, Any]) -> np.ndarray:
    """Turn the named `signs` of some guesses into probabilities, by a logistic regression."""
    return expit(sum(weight * signs[name] for name, weight in weights.items()))


def chance_of_first_labels(
    points: np.ndarray,
    labels: np.ndarray,
    *,
    is_open: np.ndarray,
    is_cluster: np.ndarray,
    support: np.ndarray,
    chance_known: np.ndarray,
    chance_right: np.ndarray,
) -> np.ndarray:
    """Return the probability that each point's first label is right, [P].

    A cluster is right for the points of its commonest class, after which a person would name it.

    Args:
        points: Unit vectors, [P, D].
        is_open: Whether the label is a guess, [P].
        is_cluster: Whether it is a cluster's, [P].
        support: The share of the point's surroundings that has it too, [P].
        chance_known: As `KnownOrNew` gives it, and so is `chance_right`, [P].
    """
    if labels.max() == 0 and is_cluster.all():
        return support
    centers = one_hot(labels).T @ points / np.bincount(labels).clip(1)[:, None].astype(np.float32)
    # The mean of all points would lie amid a class that is most of the pool.
    middle = centers.mean(axis=0) * (len(centers) > 1)
    cosines = normalize(points - middle, copy=False) @ normalize(centers - middle).T
    is_own = np.arange(cosines.shape[1]) == labels[:, None]
    own = cosines[is_own]
    lead = own - cosines.max(axis=1, where=~is_own, initial=0)
    signs = {
        "constant": 1,
        "support": support,
        "lead": lead,
        "own": own,
        "pool": lead[is_open].mean() if is_open.any() else 0,
        "named": 1 - is_cluster[is_open].mean() if is_open.any() else 1,
        "known": logit(chance_known.clip(0.02, 0.98)),
        "right": logit(chance_right.clip(0.02, 0.98)),
    }
    of_known = logistic(KNOWN_WEIGHTS, signs)
    of_cluster = logistic(CLUSTER_WEIGHTS, signs)
    return np.where(is_open, np.where(is_cluster, of_cluster, of_known), 1)


def chance_of_guesses(
    margins: np.ndarray, *, agreement: np.ndarray, belief: np.ndarray, is_taught: np.ndarray
) -> np.ndarray:
    """Return the probability that each guess is right, [N].

    Args:
        margins: The lead of its score, [N].
        agreement: The share of its neighbours that have its label too, [N].
        belief: The first fit's confidence in it, or NaN if that chose another label, [N].
        is_taught: Whether it is the guess of a label that has evidence, [N].
    """
    margins = margins.clip(-1, 1)
    signs = {
        "constant": 1,
        "margin": margins,
        "agreement": agreement,
        "belief": np.nan_to_num(logit(belief.clip(0.02, 0.98))),
        # Where all leads are small the features are weak, and even a clear lead means less.
        "pool": margins[is_taught].mean() if is_taught.any() else 0.5,
    }
    chance = logistic(WEIGHTS, signs)
    # Evidence about other labels can only weaken a cluster that has none of its own.
    return np.where(is_taught, chance, np.fmin(chance, belief))


def find_junk(features: np.ndarray, rows: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Mark the unit vectors `features[rows]` that lie far from their `nearest` [N, K] of those."""
    if nearest.shape[1] < 2:
        return np.zeros(len(rows), bool)
    distances = 1 - similarities_to(features, nearest, rows) @ rank_weights(nearest.shape[1])
    low, usual, high = np.quantile(distances, [0.25, 0.5, 0.75])
    to_any_row = 1 - (features @ mean_of(features, rows))[rows]
    is_far = distances > np.maximum(max(high + FENCE * (high - low), 2 * usual), to_any_row / 2)
    # A loose class is far out too, but its rows are alike in that, and still resemble each other.
    is_alone = distances > 1.25 * np.median(distances[nearest], axis=1)
    return is_far & (is_alone | (1 - distances < (1 - usual) / 2))


def suspect_labels(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> list[tuple[int, int]]:
    """List the rows whose label the other groups contradict, each with its likelier class.

    Args:
        points: Unit vectors, [N, D].
        labels: Each row's class, [N].

    Returns:
        The most doubtful first.
    """
    if labels.max() < 1:
        return []
    scores = held_out_scores(points, labels, groups, sharpness=SHARPNESS, ridge=RIDGE)
    leads = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    # A class's only group has nothing to be like.
    num_groups = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    doubted = np.flatnonzero((leads > MIN_LEAD) & (num_groups[labels] > 1))
    doubted = doubted[np.argsort(-leads[doubted])]
    return list(zip(doubted.tolist(), scores[doubted].argmax(axis=1).tolist(), strict=True))


@dataclass(kw_only=True)
class Calibration:
    """A logistic regression from some signs of a guess, each about 0 to 1, to its being right."""

    weights: np.ndarray
    constant: float

    @classmethod
    def fit(cls, signs: np.ndarray, chance_right: np.ndarray, penalty: float = 0.01) -> Self:
        """Fit the `signs` [M, S] of held-out guesses, which are right with `chance_right` [M]."""
        # A wrong tie and a right clear lead keep the fit finite where no guess is wrong.
        signs = np.r_[signs, [np.zeros(signs.shape[1]), np.ones(signs.shape[1])]]
        chances = np.r_[chance_right, 0, 1]
        weights = np.r_[chances, 1 - chances]
        outcomes, rows = np.nonzero(weights.reshape(2, -1))
        fit = LogisticRegression(C=1 / penalty)
        fit.fit(signs[rows], outcomes == 0, sample_weight=weights[weights != 0])
        return cls(weights=fit.coef_[0], constant=float(fit.intercept_[0]))

    def __call__(self, signs: np.ndarray) -> np.ndarray:
        """Return the chance that each guess with these `signs` [M, S] is right, [M]."""
        return expit(signs @ self.weights + self.constant)


def best_and_lead(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best score, and its lead over the next one or over 0, [M]."""
    second, best = np.partition(np.pad(scores, [(0, 0), (2, 0)]), -2, axis=1)[:, -2:].T
    return best, best - second


def signs_of(scores: np.ndarray) -> np.ndarray:
    """Return the root of the best score's lead, and that score, [M, 2]."""
    best, lead = best_and_lead(scores)
    return np.c_[np.sqrt(lead), best]


def shifted(chances: np.ndarray, shift: float | np.ndarray) -> np.ndarray:
    """Add `shift` to the log odds of `chances`."""
    return expit(logit(chances.clip(0.01, 0.99)) + shift)


def shift_shown_by(chances: np.ndarray, is_right: np.ndarray) -> tuple[float, float]:
    """Estimate how far the log odds of all guesses are off, from some that have been tested.

    A hard question is expected to fail, so it counts only for doing better or worse than that.

    Args:
        chances: The confidence in each tested guess, [M].
        is_right: How it turned out, [M].

    Returns:
        The shift, and its standard error.
    """
    shifts = np.linspace(-6, 6, 601)
    expected = shifted(chances[:, None], shifts)
    outcomes = is_right[:, None].astype(float)
    likelihood = (xlogy(outcomes, expected) + xlogy(1 - outcomes, 1 - expected)).sum(axis=0)
    posterior = softmax(likelihood - (shifts / SHIFT_SPREAD) ** 2 / 2)
    mean = float(posterior @ shifts)
    return mean, float(np.sqrt(posterior @ (shifts - mean) ** 2))
