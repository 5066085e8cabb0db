"""Each image's chance of each class, under a prior that is bootstrapped for its batch or its cell.

A classifier is biased towards the class mix that it has learnt from. This is BYOP's problem, and
its remedy is the same: estimate the prior from the predictions, and predict again under it
(Saerens, Latinne and Decaestecker, 2002).

Axes: N points, D features, C classes, A anchors (the points whose label a person has seen), K
cells.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.preprocessing import normalize

from byop_lightning.clustering.groups import one_hot
from byop_lightning.clustering.ridge import KernelRidge, stratified_sample
from byop_lightning.utils.blocks import by_blocks


@dataclass(frozen=True, kw_only=True)
class ChanceSettings:
    """The numbers that shape the chances. They were chosen on the surveys of seeds 0 to 2.

    Attributes:
        answer_weight: The weight of an answer in its class's centre. A sure guess weighs 1.
        min_weight: The weight of the least confident guess.
        shrinkage: The share of the within-class covariance that is replaced by the identity.
        max_fitted: The largest number of points on which the covariance and temperature are fitted.
        anchor_share: The weight of the regression on the anchors, beside the cosine to the centres.
        gamma: That regression's RBF gamma.
        ridge: Its penalty.
        max_anchors: The largest number of its anchors.
        min_anchors: A class with none gets so many of its surest guesses as anchors.
        max_sharpness: The limit of the inverse temperature, where every label is predicted.
        bias_spread: The standard deviation of a class's bias in log odds, before any question.
        batch_pseudo_counts: A batch's prior starts from this many images of the whole mix.
        cell_pseudo_counts: A cell's prior starts from this many images of its batch's mix.
        rounds: The number of rounds of EM.
    """

    answer_weight: float = 5
    min_weight: float = 0.05
    shrinkage: float = 0.3
    max_fitted: int = 10_000
    anchor_share: float = 0.3
    gamma: float = 1
    ridge: float = 0.5
    max_anchors: int = 1000
    min_anchors: int = 4
    max_sharpness: float = 60
    bias_spread: float = 0.5
    batch_pseudo_counts: float = 3
    cell_pseudo_counts: float = 30
    rounds: int = 12


SETTINGS = ChanceSettings()


def held_out_chances(
    points: np.ndarray,
    labels: np.ndarray,
    *,
    confidence: np.ndarray,
    is_answered: np.ndarray,
    is_seen: np.ndarray,
) -> np.ndarray:
    """Give each point chances from a classifier that has not learnt its own label, [N, C].

    The classifier adds two opinions. A linear discriminant of all labels is steady, but inherits
    the mistakes of the guesses. A regression on the anchors alone has none of those.

    Args:
        points: Unit vectors, [N, D].
        labels: Each point's class. Every class from 0 up has a point, [N].
        is_seen: Whether a person has answered for the point, or has seen it in its class, [N].
    """
    weights = np.where(is_answered, SETTINGS.answer_weight, confidence.clip(SETTINGS.min_weight))
    weights = weights.astype(np.float32)
    sample = np.random.default_rng(0).permutation(len(labels))[: SETTINGS.max_fitted]
    middle = points[sample].mean(axis=0)
    whitening = _within_class_whitening(points[sample] - middle, labels[sample], weights[sample])
    whitened = by_blocks(lambda block: normalize((points[block] - middle) @ whitening), len(points))
    scores = _cosines_to_centers(whitened, labels, weights)
    scores += SETTINGS.anchor_share * _scores_by_anchors(whitened, labels, is_seen, confidence)

    def loss(sharpness: float) -> float:
        logs = log_softmax(sharpness * scores[sample], axis=1)
        return -weights[sample] @ logs[np.arange(len(sample)), labels[sample]]

    sharpness = minimize_scalar(loss, bounds=(1, SETTINGS.max_sharpness), options={"xatol": 0.1}).x
    return softmax(np.float32(sharpness) * scores, axis=1).clip(1e-20)


def _within_class_whitening(
    points: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the map [D, D] under which the `points` spread evenly around their classes."""
    members = one_hot(labels).multiply(weights[:, None]).tocsr()
    centers = members.T @ points / members.sum(axis=0).clip(1e-6)[:, None]
    residuals = (points - centers[labels]) * np.sqrt(weights)[:, None]
    covariance = (1 - SETTINGS.shrinkage) * (residuals.T @ residuals).astype(float)
    diagonal = np.diag_indices(len(covariance))
    covariance[diagonal] += SETTINGS.shrinkage * np.square(residuals).sum(axis=0).mean() + 1e-6
    return linalg.inv(linalg.cholesky(covariance)).astype(np.float32)


def _cosines_to_centers(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each point's cosine to each class's centre, without the point itself, [N, C]."""
    sums = (one_hot(labels).multiply(weights[:, None]).T @ points).astype(np.float32)
    lengths = np.linalg.norm(sums, axis=1).clip(1e-6)
    cosines = points @ (sums / lengths[:, None]).T
    own = (np.arange(len(labels)), labels)
    products = cosines[own] * lengths[labels]
    squares_left = lengths[labels] ** 2 - 2 * weights * products + weights**2
    # A class's only point has nothing to be like, and stays.
    is_alone = np.bincount(labels)[labels] == 1
    cosines[own] = np.where(is_alone, 1, (products - weights) / np.sqrt(squares_left.clip(1e-6)))
    return cosines


def _scores_by_anchors(
    points: np.ndarray, labels: np.ndarray, is_seen: np.ndarray, confidence: np.ndarray
) -> np.ndarray:
    """Score the points by a kernel regression on the anchors, each without itself, [N, C]."""
    order = np.lexsort((-confidence, labels))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    stands_in = ~np.isin(labels, labels[is_seen]) & (ranks < SETTINGS.min_anchors)
    anchors = stratified_sample(np.where(is_seen | stands_in, labels, -1), SETTINGS.max_anchors)
    regression = KernelRidge(
        points[anchors],
        targets=one_hot(labels[anchors], labels.max() + 1).toarray().astype(np.float32),
        ridge=np.full(len(anchors), SETTINGS.ridge),
        sharpness=SETTINGS.gamma,
    )
    scores = regression.scores(points)
    scores[anchors] = regression.left_out_scores(np.arange(len(anchors)))
    return scores


def class_biases(chances: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Fit the factor [C] by which each class's odds are too low, on some answered questions.

    A question is chosen by its image, and never by its answer. So a hard one is as fair a test of
    the held-out `chances` [M, C] as a random one.
    """
    logs = np.log(chances.clip(1e-20)).astype(float)
    observed = np.bincount(answers, minlength=chances.shape[1])

    def loss(biases: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = log_softmax(logs + biases, axis=1)
        pull = biases / SETTINGS.bias_spread**2
        value = biases @ pull / 2 - shifted[np.arange(len(answers)), answers].sum()
        return value, np.exp(shifted).sum(axis=0) - observed + pull

    return np.exp(minimize(loss, np.zeros(len(observed)), jac=True, method="L-BFGS-B").x)


def prior_ratios(
    chances: np.ndarray,
    cells: np.ndarray,
    *,
    answers: np.ndarray,
    start: np.ndarray,
    pseudo_counts: float,
) -> np.ndarray:
    """Estimate each cell's prior by EM, and return its ratio to the prior that it starts from.

    Args:
        chances: Those under the `start` prior, [N, C].
        cells: Each point's cell, [N].
        answers: Each point's class where that is certain, or -1, [N].
        start: The prior before EM, for all cells [C] or for each [K, C].

    Returns:
        The factors by which to weigh each cell's chances, [K, C].
    """
    members = one_hot(cells).T.tocsr().astype(np.float32)
    certain = (members @ one_hot(answers, chances.shape[1])).toarray()
    sizes = np.bincount(cells)[:, None] + pseudo_counts
    ratios = np.ones(certain.shape, np.float32)
    for _ in range(SETTINGS.rounds):
        totals = np.einsum("nc,nc->n", chances, ratios[cells])
        shares = members.multiply(((answers < 0) / totals.clip(1e-30))[None].astype(np.float32))
        counts = certain + ratios * (shares @ chances)
        ratios = ((counts + pseudo_counts * start) / sizes / start).astype(np.float32)
    return ratios


def weighed(chances: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply the `chances` [N, C] by some `factors`, and let each row sum to 1 again."""
    product = chances * factors.astype(chances.dtype)
    return product / product.sum(axis=1, keepdims=True).clip(1e-30)


def adapted_to_batches(chances: np.ndarray, batches: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Weigh the `chances` [N, C] by each batch's prior, against the mix of all batches."""
    # The mix is that of the chances, and not of the labels. A rare class's chances exceed its
    # share of the labels, which EM would take for growth, round after round.
    mix = (chances.sum(axis=0) + 0.1) / len(chances)
    ratios = prior_ratios(
        chances, batches, answers=answers, start=mix, pseudo_counts=SETTINGS.batch_pseudo_counts
    )
    return weighed(chances, ratios[batches])
