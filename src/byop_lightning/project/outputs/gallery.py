"""What the report shows of each cluster and each known class."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.project.outputs.result import Result
from byop_lightning.project.outputs.thumbnails import Thumbnail, thumbnail
from byop_lightning.utils.blocks import by_blocks, mean_of

NUM_TYPICAL = 8
NUM_ATYPICAL = 4
MAX_GROUPS_WITH_THUMBNAILS = 200


class Cluster(NamedTuple):
    number: int
    name: str | None
    size: int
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


def describe_clusters(result: Result) -> list[Cluster]:
    """Describe each cluster. The nearer an image is to its mean, the more typical it counts."""
    features = result.features
    names = result.known_names
    described = []
    is_shown = _is_worth_showing(result)
    for rank, number in enumerate(result.numbers.tolist()):
        name = result.cluster_names.get(number)
        anchor = result.anchors[number]
        members = np.flatnonzero(result.clusters == number)
        if len(members) == 0:
            described.append(Cluster(number, name, 0, None, None, 0.0, [], []))
            continue
        shown = members[is_shown[members]] if is_shown[members].any() else members
        center = normalize(mean_of(features, shown)[None])[0]
        similarities = result.known_centers @ center
        nearest = names[similarities.argmax()] if names else None
        ends = _ends(result, shown, _likeness(features, shown, center), rank)
        similarity = float(similarities.max(initial=-1))
        described.append(Cluster(number, name, len(members), anchor, nearest, similarity, *ends))
    return described


def describe_known(result: Result) -> list[KnownClass]:
    """Describe each known class that unlabelled images were given to, the largest first."""
    split = len(result.known_names)
    is_shown = _is_worth_showing(result)
    described = []
    sizes = np.bincount(result.choices, minlength=split)[:split]
    for rank, label in enumerate(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]):
        shown = np.flatnonzero((result.choices == label) & is_shown)
        ends = _ends(result, shown, result.confidences[shown], rank)
        num_labeled = int((result.labeled_classes == label).sum())
        described.append(KnownClass(result.known_names[label], sizes[label], num_labeled, *ends))
    return described


def _likeness(features: np.ndarray, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    return by_blocks(lambda part: features[rows[part]] @ center, len(rows))


def _is_worth_showing(result: Result) -> np.ndarray:
    """Leave out copies and what fits nothing, which have lists of their own."""
    return np.array([not (each.copy_of or each.fits_nothing) for each in result.assignments])


def _ends(
    result: Result, members: np.ndarray, scores: np.ndarray, rank: int
) -> tuple[list[Thumbnail], list[Thumbnail]]:
    """Show the `members` with the highest and the lowest `scores`."""
    if rank >= MAX_GROUPS_WITH_THUMBNAILS:
        return [], []
    ranked = members[np.argsort(-scores, kind="stable")]
    best, worst = (
        [thumbnail(result.ids[row], result.images[row], result.framing) for row in rows]
        for rows in (ranked[:NUM_TYPICAL], ranked[NUM_TYPICAL:][::-1][:NUM_ATYPICAL])
    )
    return best, worst
