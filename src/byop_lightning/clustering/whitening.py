"""Shrinking the directions in which rows of one class differ, such as pose and background.

Axes: N rows, M new rows, D features, R directions.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from byop_lightning.clustering.graph import likeness
from byop_lightning.clustering.groups import at_least, folds_of, one_hot, weights_of
from byop_lightning.clustering.inputs import check_numbers, checked_fit_input, checked_rows
from byop_lightning.clustering.neighbors import centered, search_from

MAX_SAMPLES = 3000
"""The largest number of rows whose neighbours enter the covariance."""
MAX_DIRECTIONS = 512
"""The largest number of principal directions that are shrunk, which saves time on wide features."""


@dataclass(kw_only=True)
class LinearMap:
    """A linear map that scales some directions.

    Attributes:
        axes: The directions, as columns, [D, R].
        scales: The factor along each of them, [R].
        other_scale: The factor along all other directions, if R is below D.
    """

    axes: np.ndarray
    scales: np.ndarray
    other_scale: float = 1.0

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map `features` [..., D]. With all D axes it also rotates them, which keeps angles."""
        if len(self.scales) == len(self.axes):
            return (features @ self.axes) * self.scales
        return self.unrotated(features)

    def unrotated(self, features: np.ndarray) -> np.ndarray:
        """Map `features` [..., D], and keep the meaning of their columns."""
        change = ((features @ self.axes) * (self.scales - self.other_scale)) @ self.axes.T
        return self.other_scale * features + change


class Whitening(TransformerMixin, BaseEstimator):
    """Shrinks the directions in which rows of one class differ. It needs no labels.

    What varies between neighbours, and within the known classes, varies within new classes too.
    With S as that covariance, a row is multiplied by `(S + shrinkage * mean eigenvalue) ** -0.5`,
    centred, and scaled to unit length.

    Args:
        shrinkage: Higher leaves the rows more as they were.
        n_neighbors: Without labels, so many neighbours of a row stand in for its class.
        n_close: With labels, only so many do, since the labels show the wider variation.
        neighbor_weight: The neighbours' covariance counts as much as that of so many labels.
        n_folds: `fit_transform` whitens the labelled rows in so many folds, each without its own
            labels. They would otherwise look more alike than the other rows of their classes.

    Attributes:
        map_: The linear map.
        mean_: The mean of the mapped rows, [D].

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(200, 8))
        >>> Whitening().fit_transform(X).shape
        (200, 8)
    """

    def __init__(
        self,
        shrinkage: float = 0.5,
        *,
        n_neighbors: int = 30,
        n_close: int = 10,
        neighbor_weight: float = 500,
        n_folds: int = 3,
    ) -> None:
        self.shrinkage = shrinkage
        self.n_neighbors = n_neighbors
        self.n_close = n_close
        self.neighbor_weight = neighbor_weight
        self.n_folds = n_folds

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the map. The arguments are those of `ClassDiscovery.fit`."""
        self._fit(*checked_fit_input(self, X, y, groups)[:3], cross_fits=False)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Whiten rows, [M, D]."""
        check_is_fitted(self)
        return normalize(self.map_(checked_rows(self, X, reset=False)) - self.mean_)

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Learn the map, and whiten `X` [N, D], each labelled row as if it had no label."""
        return self._fit(*checked_fit_input(self, X, y, groups)[:3], cross_fits=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fit(
        self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray, cross_fits: bool
    ) -> np.ndarray:
        check_numbers(self)
        groups = at_least(self.n_neighbors, groups)
        weights = weights_of(groups)
        mean = np.average(features, axis=0, weights=weights)
        basis = self._basis(features - mean)
        coordinates = features - mean if basis is None else (features - mean) @ basis
        count = self.n_close if labels.max() >= 0 else self.n_neighbors
        between_neighbors = self._neighbor_covariance(coordinates, groups, count)
        # In a small pool, many neighbours are from other classes, so less is shrunk.
        floor_share = 1 / features.shape[1] + (self.n_neighbors / weights.sum()) ** 2

        def map_from(labels: np.ndarray) -> LinearMap:
            scatter, degrees = _scatter_within_classes(coordinates, labels, groups)
            covariance = scatter + self.neighbor_weight * between_neighbors
            variances, axes = np.linalg.eigh(covariance / (degrees + self.neighbor_weight))
            floor = self.shrinkage * float(variances.sum()) * floor_share + 1e-12
            return LinearMap(
                axes=(axes if basis is None else basis @ axes).astype(np.float32),
                scales=((variances.clip(0) + floor) ** -0.5).astype(np.float32),
                other_scale=floor**-0.5,
            )

        self.map_ = map_from(labels)
        self.mean_ = self.map_(mean)
        points = self.map_(features) - self.mean_
        folds = folds_of(labels, groups, self.n_folds)
        for fold in range(folds.max() + 1 if cross_fits and self.n_folds > 1 else 0):
            is_held_out = folds == fold
            held_out = map_from(np.where(is_held_out, -1, labels))
            mapped = held_out.unrotated(features[is_held_out] - mean)
            points[is_held_out] = mapped @ self.map_.axes if basis is None else mapped
        return normalize(points, copy=False)

    def _basis(self, features: np.ndarray) -> np.ndarray | None:
        """Return the principal directions [D, R] of centred `features`, or None to use all."""
        if features.shape[1] <= MAX_DIRECTIONS:
            return None
        sample = features[:: 1 + len(features) // MAX_SAMPLES]
        return randomized_svd(sample, MAX_DIRECTIONS, n_iter=2, random_state=0)[2].T

    def _neighbor_covariance(
        self, coordinates: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """Return half the covariance of the steps from a row to its `count` nearest, [R, R]."""
        size = len(coordinates)
        rows = np.linspace(0, size - 1, min(size, MAX_SAMPLES)).astype(int)
        nearest, similarities = search_from(rows, centered(coordinates), count, groups)
        strengths = likeness(similarities) * weights_of(groups)[rows, None]
        ends = np.repeat(rows, strengths.shape[1]), nearest.ravel()
        links = sparse.csr_array((strengths.ravel(), ends), (size, size))
        links = links + links.T
        # The sum over all links is a product with the graph's Laplacian.
        steps = links.sum(axis=1)[:, None] * coordinates - links @ coordinates
        return coordinates.T @ steps / max(1e-12, links.sum())


def _scatter_within_classes(
    coordinates: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the labelled rows' scatter around their classes' means, and its degrees of freedom."""
    is_labeled = labels >= 0
    classes, labels = np.unique(labels[is_labeled], return_inverse=True)
    coordinates = coordinates[is_labeled]
    weights = weights_of(groups[is_labeled])[:, None]
    members = one_hot(labels, max(1, len(classes))).T
    means = members @ (weights * coordinates) / (members @ weights).clip(1e-12)
    residuals = coordinates - means[labels]
    return residuals.T @ (weights * residuals), max(0.0, float(weights.sum()) - len(classes))
