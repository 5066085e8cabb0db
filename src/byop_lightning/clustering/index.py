"""What the rows look like, whatever their labels: copies, whitening and nearest neighbours.

A fit, a refit and a prediction all start from this.

Axes: N rows, P points (the rows without their copies), D features, K neighbours.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import normalize

from byop_lightning.clustering.confidence import find_junk, suspect_labels
from byop_lightning.clustering.copies import find_copies, stand_ins
from byop_lightning.clustering.graph import Neighbors
from byop_lightning.clustering.groups import at_least, renumbered
from byop_lightning.clustering.learner import NEIGHBORS, Learner
from byop_lightning.clustering.neighbors import (
    MAX_EXACT,
    IVFIndex,
    nearest_of_each,
    rank_weights,
    search,
    search_from,
)
from byop_lightning.clustering.ridge import stratified_sample
from byop_lightning.clustering.whitening import LinearMap, Whitening
from byop_lightning.utils.blocks import by_blocks

N_VOTERS = 10
"""How many fitted rows vote on a new one."""
MAX_ROWS = 60_000
"""A pool is thinned above this many rows, or when it is too large for an exact search."""
FAMILIAR_SHARE = 0.95
"""A kind never seen is more novel than this share of the fitted rows."""
MIN_EXCESS = 1.2
"""A kind never seen also exceeds this multiple of the median novelty, which spares tight
classes."""
SAMPLE = 16_000
MAX_LABELED = 8_000
"""The numbers of unlabelled and of labelled points that thinning keeps."""
STEPS = 6
SKETCHES = 32
EVEN_SHARE = 0.3
"""The share of the sample that is drawn uniformly, so that the largest classes keep enough
points."""


@dataclass(kw_only=True)
class NeighborIndex:
    """Fitted rows, and how they lie to each other.

    Attributes:
        features: The rows at unit length, [N, D].
        whitening: The map under which rows are compared.
        mean: The mean of the whitened rows, [D].
        originals: For each row, the first of its copies and near-copies, or itself, [N].
        stand_ins: The row that counts in place of each one: a copy with the same label, [N].
        is_voter: False for junk, for rows with a stand-in, and for those that were thinned, [N].
        spread: Each row's distance to its own neighbours, [N].
        copy_radius: A new row within this cosine distance of a fitted one is its copy.
        novelty_limit: A new row whose novelty is above this is of a kind never seen.
        nearest: Each point's nearest points, [P, K]. If None, they are searched for when needed.
        groups: The group of each row, if any were given, [N].
    """

    features: np.ndarray
    whitening: LinearMap
    mean: np.ndarray
    originals: np.ndarray
    stand_ins: np.ndarray
    is_voter: np.ndarray
    spread: np.ndarray
    copy_radius: float
    novelty_limit: float
    nearest: np.ndarray | None = None
    groups: np.ndarray | None = None

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Whiten, centre and normalise `features` [M, D], as the fitted rows were."""
        return normalize(self.whitening(features) - self.mean)

    def points_at(self, rows: np.ndarray) -> np.ndarray:
        """Return these fitted rows, whitened, [len(rows), D]."""
        if len(rows) == 0:
            return self.features[:0]
        return by_blocks(lambda block: self.whitened(self.features[rows[block]]), len(rows))

    def suspects(self, given: np.ndarray) -> list[tuple[int, int]]:
        """List the `given` labels [N] that look wrong, as pairs of a row and its likelier class."""
        labeled = np.flatnonzero(given >= 0)
        if len(labeled) == 0:
            return []
        # Copies would vouch for each other.
        pairs = np.c_[self.originals, given][labeled]
        rows = labeled[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]
        found = suspect_labels(self.points_at(rows), given[rows], self._groups_of(rows))
        return [(int(rows[row]), label) for row, label in found]

    def _groups_of(self, rows: np.ndarray) -> np.ndarray:
        groups = rows if self.groups is None else self.groups[rows]
        return at_least(NEIGHBORS, renumbered(groups))

    @cached_property
    def learner(self) -> Learner:
        """The learner that spreads a person's answers over these rows."""
        rows, inverse_index = np.unique(self.stand_ins, return_inverse=True)
        points = self.points_at(rows)
        if self.nearest is None:
            self.nearest = nearest_of_each(points, NEIGHBORS)
        return Learner(points, self.nearest, inverse_index, groups=self._groups_of(rows))

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all but the features as plain arrays, which a file can hold."""
        arrays = {
            "axes": self.whitening.axes,
            "scales": self.whitening.scales,
            "other_scale": np.array(self.whitening.other_scale),
            "mean": self.mean,
            "originals": self.originals,
            "stand_ins": self.stand_ins,
            "is_voter": self.is_voter,
            "spread": self.spread,
            "copy_radius": np.array(self.copy_radius),
            "novelty_limit": np.array(self.novelty_limit),
        }
        if self.nearest is not None:
            arrays["nearest"] = self.nearest.astype(np.int32)
        if self.groups is not None:
            arrays["groups"] = self.groups
        return arrays

    @classmethod
    def from_arrays(cls, features: np.ndarray, arrays: dict[str, Any]) -> Self:
        """Put an index together again from its `features` and what `arrays` returned."""
        whitening = LinearMap(
            axes=arrays["axes"], scales=arrays["scales"], other_scale=float(arrays["other_scale"])
        )
        return cls(
            features=features,
            whitening=whitening,
            mean=arrays["mean"],
            originals=arrays["originals"],
            stand_ins=arrays["stand_ins"],
            is_voter=arrays["is_voter"],
            spread=arrays["spread"],
            copy_radius=float(arrays["copy_radius"]),
            novelty_limit=float(arrays["novelty_limit"]),
            nearest=arrays.get("nearest"),
            groups=arrays.get("groups"),
        )


class Indexed(NamedTuple):
    """A new index, with the intermediate results that a first fit reuses."""

    neighbor_index: NeighborIndex
    rows: np.ndarray
    """The row of each point, in an order that follows from the features alone, [P]."""
    points: np.ndarray
    """Those rows, whitened, [P, D]."""
    groups: np.ndarray
    is_junk: np.ndarray
    """Whether each point fits nothing, [P]."""
    voter_neighbors: Neighbors
    """The neighbours that the voters have among themselves."""
    nearest: np.ndarray
    """Each point's nearest among all points, [P, K]."""


def build_index(
    features: np.ndarray,
    given: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    whitening: Whitening | None = None,
    open_pool: bool = True,
    finds_junk: bool = True,
    least_clusters: int = 0,
) -> Indexed:
    """Find the copies, the whitening and the neighbours of the unit vectors `features` [N, D].

    Args:
        given: Each row's class, or -1, [N].
        groups: Each row's group, if some belong together, [N].
        whitening: The estimator to fit a copy of, if not the default one.
        open_pool: Whether a labelled row stands in for its unlabelled copies.
        finds_junk: Whether rows that lie far from all others are set aside.
        least_clusters: A thinned pool keeps enough rows for so many clusters.
    """
    copies = find_copies(features)
    stand_in = stand_ins(copies, given, open_pool)
    rows = np.unique(stand_in)
    order = np.lexsort((given[rows], copies.ranks[rows]))
    rows = rows[order]
    labels = given[rows]
    point_groups = renumbered(rows if groups is None else groups[rows])

    is_large = (labels < 0).sum() > MAX_EXACT or len(rows) > MAX_ROWS
    sample = even_sample(labels) if is_large else np.arange(len(rows))
    whitening = clone(whitening or Whitening())
    points = whitening.fit_transform(features[rows[sample]], labels[sample], point_groups[sample])
    if is_large:
        cross_fitted = points
        points = by_blocks(
            lambda block: whitening.transform(features[rows[block]]), len(rows), np.float16
        )
        points[sample] = cross_fitted

    # A point at the very centre, such as the only one, has no direction. Any will do.
    points[~points.any(axis=1), 0] = 1

    parts = at_least(NEIGHBORS, point_groups)
    if is_large:
        neighbors = IVFIndex(points).search(N_VOTERS)
    else:
        neighbors = search(points, NEIGHBORS, groups=parts)
    is_junk = find_junk(features, rows, neighbors[0][:, :N_VOTERS]) & (labels < 0) & finds_junk
    is_voter = ~is_junk
    if is_large:
        is_voter = thinned(neighbors[0], labels, is_junk, least_clusters)
        voters = points[is_voter].astype(np.float32)
        voter_neighbors = search(voters, NEIGHBORS, groups=renumbered(parts[is_voter]))
    else:
        voter_neighbors = _among(points, parts, neighbors, is_voter)

    nearest, similarities = (each[:, :N_VOTERS] for each in voter_neighbors)
    voter_spread = spread_of(similarities)
    novelty = novelty_of(nearest, similarities, voter_spread)
    limit = max(np.quantile(novelty, FAMILIAR_SHARE), MIN_EXCESS * np.median(novelty))
    spread = np.full(len(features), np.median(voter_spread))
    spread[rows[is_voter]] = voter_spread
    index = NeighborIndex(
        features=features,
        whitening=whitening.map_,
        mean=whitening.mean_,
        originals=copies.originals,
        stand_ins=stand_in,
        is_voter=np.isin(np.arange(len(features)), rows[is_voter]),
        spread=spread[stand_in],
        copy_radius=copies.radius,
        novelty_limit=float(limit),
        # The learner has the points in the order of their rows.
        nearest=order[neighbors[0]][np.argsort(order)],
        groups=groups,
    )
    return Indexed(index, rows, points, point_groups, is_junk, voter_neighbors, neighbors[0])


def _among(
    points: np.ndarray, groups: np.ndarray, neighbors: Neighbors, is_kept: np.ndarray
) -> Neighbors:
    """Return the neighbours that the kept `points` have among themselves."""
    kept = points[is_kept]
    groups = renumbered(groups[is_kept])
    width = min(NEIGHBORS, groups.max())
    nearest, similarities = (each[is_kept, :width] for each in neighbors)
    stale = np.flatnonzero(~is_kept[nearest].all(axis=1))
    nearest = (is_kept.cumsum() - 1)[nearest]
    nearest[stale], similarities[stale] = search_from(stale, kept, width, groups)
    return nearest, similarities


def spread_of(similarities: np.ndarray) -> np.ndarray:
    """Turn the `similarities` [M, K] to a row's neighbours into one distance, [M]."""
    return (1 - similarities @ rank_weights(similarities.shape[1])).clip(1e-6)


def novelty_of(nearest: np.ndarray, similarities: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Set a row's distance to its neighbours against their own, since some classes are loose."""
    theirs = spread[nearest] @ rank_weights(nearest.shape[1])
    return spread_of(similarities) / np.sqrt(theirs.clip(1e-6))


def even_sample(labels: np.ndarray) -> np.ndarray:
    """Choose as many points as stay, before their neighbours are known."""
    unlabeled = np.flatnonzero(labels < 0)
    evenly = unlabeled[:: 1 + len(unlabeled) // SAMPLE]
    return np.union1d(evenly, stratified_sample(labels, MAX_LABELED))


def thinned(nearest: np.ndarray, labels: np.ndarray, is_junk: np.ndarray, count: int) -> np.ndarray:
    """Mark the points that thinning keeps, [N]: enough for `count` clusters, and no junk.

    Thinning spares small classes, in which a random walk keeps meeting the same points.
    """
    is_open = (labels < 0) & ~is_junk
    size = max(SAMPLE, 10 * count)
    # Squared, since walks leak out of small classes.
    weights = confinement(nearest).astype(float) ** 2 * is_open
    weights = (1 - EVEN_SHARE) * weights / (weights.sum() or 1)
    weights += EVEN_SHARE * is_open / max(1, is_open.sum())
    chances = np.zeros(len(labels))
    for _ in range(8):  # What a sure point cannot use goes to the others.
        is_sure = chances == 1
        left = max(0, size - is_sure.sum()) / max(1e-12, weights[~is_sure].sum())
        chances = np.where(is_sure, 1, np.minimum(1, left * weights))
    chances[stratified_sample(labels, MAX_LABELED)] = 1
    return np.random.default_rng(0).random(len(chances)) < chances


def confinement(nearest: np.ndarray) -> np.ndarray:
    """Return about one over the number of points that a walk from each point reaches, [N].

    That is the sum of the squared chances of where it ends. It is also the variance that is left
    of random signs after as many rounds of averaging, which needs no table of all pairs.
    """
    size, count = nearest.shape
    weights = np.tile(1 / np.arange(1, count + 1, dtype=np.float32), size)
    starts = np.arange(size + 1, dtype=np.int32) * count
    links = sparse.csr_array((weights, nearest.ravel(), starts), (size, size), copy=True)
    links = links + links.T
    links = sparse.diags_array(1 / links.sum(axis=1)) @ links
    signs = np.random.default_rng(0).integers(2, size=(size, SKETCHES), dtype=np.int8)
    values = (2 * signs - 1).astype(np.float32)
    for _ in range(STEPS):
        values = links @ values
    return np.einsum("ns,ns->n", values, values) / SKETCHES
