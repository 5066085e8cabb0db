"""What the report shows of each cluster and each known class.

Features are not centred here: their mean lies near the largest class, which would then resemble
nothing.

Axes: N images, D features.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.project.catalog import JUNK
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.tables import cluster_anchors
from byop_lightning.project.outputs.thumbnails import Thumbnail, Thumbnails
from byop_lightning.utils.blocks import by_blocks, mean_of

NUM_TYPICAL = 8
NUM_ATYPICAL = 4
MAX_GROUPS_WITH_THUMBNAILS = 200


class Cluster(NamedTuple):
    number: int | None
    name: str | None
    size: int
    is_new: bool
    """Whether the latest batch has brought it."""
    anchor: str | None
    nearest_known: str | None
    similarity: float
    typical: list[Thumbnail]
    atypical: list[Thumbnail]


class KnownClass(NamedTuple):
    name: str
    size: int
    num_labeled: int
    surest: list[Thumbnail]
    least_sure: list[Thumbnail]


def describe_clusters(labels: Labels, features: np.ndarray, show: Thumbnails) -> list[Cluster]:
    """Describe each cluster, the new ones first. A typical image is near its cluster's mean."""
    known = _known_groups(labels, np.arange(len(labels.group)))
    known_centers = [_center(features, np.flatnonzero(labels.group == group)) for group in known]
    anchors = cluster_anchors(labels)
    new = set(labels.new_clusters)
    described = []
    for rank, group in enumerate(sorted(labels.clusters, key=lambda group: group not in new)):
        size, shown = _members(labels, group)
        center = _center(features, shown)
        similarities = np.array([center @ known_center for known_center in known_centers])
        typical, atypical = _ends(shown, _cosines(features, shown, center), rank, show)
        cluster = Cluster(
            number=labels.state.groups[group].number,
            name=labels.state.groups[group].name,
            size=size,
            is_new=group in new,
            anchor=anchors.get(group),
            nearest_known=labels.names[known[similarities.argmax()]] if known else None,
            similarity=float(similarities.max(initial=-1)),
            typical=typical,
            atypical=atypical,
        )
        described.append(cluster)
    return described


def describe_known(labels: Labels, show: Thumbnails) -> list[KnownClass]:
    """Describe each known class that unlabelled images were given to, the largest first."""
    num_labeled = labels.sizes(np.flatnonzero(labels.catalog.given >= 0))
    described = []
    for rank, group in enumerate(_known_groups(labels, labels.catalog.pool)):
        size, shown = _members(labels, group)
        surest, least_sure = _ends(shown, labels.confidence[shown], rank, show)
        known_class = KnownClass(
            name=labels.names[group],
            size=size,
            num_labeled=int(num_labeled[group]),
            surest=surest,
            least_sure=least_sure,
        )
        described.append(known_class)
    return described


def _known_groups(labels: Labels, rows: np.ndarray) -> list[int]:
    """List the known classes that have some of `rows`, the largest first."""
    sizes = labels.sizes(rows)
    groups = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    return [group for group in groups if group != JUNK and not labels.state.is_cluster(group)]


def _members(labels: Labels, group: int) -> tuple[int, np.ndarray]:
    """Count a group's images in the pool, and list those worth showing. Copies have a list."""
    members = np.flatnonzero((labels.group == group) & (labels.catalog.given < 0))
    originals = members[labels.first.original[members] == members]
    return len(members), originals if len(originals) else members


def _center(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return normalize(mean_of(features, rows)[None])[0]


def _cosines(features: np.ndarray, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    return by_blocks(lambda block: features[rows[block]] @ center, len(rows))


def _ends(
    rows: np.ndarray, scores: np.ndarray, rank: int, show: Thumbnails
) -> tuple[list[Thumbnail], list[Thumbnail]]:
    """Show the `rows` with the highest and the lowest `scores`."""
    if rank >= MAX_GROUPS_WITH_THUMBNAILS:
        return [], []
    ranked = rows[np.argsort(-scores, kind="stable")].tolist()
    highest = ranked[:NUM_TYPICAL]
    lowest = ranked[NUM_TYPICAL:][::-1][:NUM_ATYPICAL]
    return list(map(show, highest)), list(map(show, lowest))
