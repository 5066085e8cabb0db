"""The images that the report shows: of each class, and those that deserve a second look.

Features are not centred here: their mean lies near the largest class, which would then resemble
nothing.

Axes: N images, D features.
"""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.preprocessing import normalize

from byop_lightning.io.images.decoding import UnreadableImage, decode
from byop_lightning.io.images.viewing import Framing
from byop_lightning.project.batches.files import ImageFiles
from byop_lightning.project.export.tables import cluster_anchors
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.blocks import by_blocks, mean_of

NUM_TYPICAL = 8
NUM_ATYPICAL = 4
MAX_CLASSES_WITH_THUMBNAILS = 200
MAX_LISTED = 100
MAX_COPIES_SHOWN = 5
SIDE = 96


class Thumbnail(NamedTuple):
    id: str
    uri: str | None
    """None if there is no image to show."""


class Thumbnails:
    """Shows images as the model saw them: squeezed whole, unless its `framing` crops."""

    def __init__(self, files: ImageFiles, framing: Framing | None) -> None:
        self._files = files
        self._framing = framing or Framing(SIDE)

    def __call__(self, row: int) -> Thumbnail:
        name = self._files.catalog.ids[row]
        try:
            source = self._files.source(row)
            side = min(SIDE, len(source)) if isinstance(source, np.ndarray) else SIDE
            pixels = decode(source, self._framing._replace(side=side), ranges=self._files.ranges)
        except UnreadableImage:
            return Thumbnail(name, None)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=80)
        return Thumbnail(name, data_uri(buffer, "image/jpeg"))


def data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"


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
    known = _known_classes(labels, np.arange(len(labels.class_ids)))
    known_centers = [
        _center(features, np.flatnonzero(labels.class_ids == class_id)) for class_id in known
    ]
    anchors = cluster_anchors(labels)
    new = set(labels.unseen_clusters)
    described = []
    for rank, class_id in enumerate(
        sorted(labels.clusters, key=lambda class_id: class_id not in new)
    ):
        size, shown = _members(labels, class_id)
        center = _center(features, shown)
        similarities = np.array([center @ known_center for known_center in known_centers])
        typical, atypical = _ends(shown, _cosines(features, shown, center), rank, show)
        cluster = Cluster(
            number=labels.state.classes[class_id].number,
            name=labels.state.classes[class_id].name,
            size=size,
            is_new=class_id in new,
            anchor=anchors.get(class_id),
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
    for rank, class_id in enumerate(_known_classes(labels, labels.catalog.pool)):
        size, shown = _members(labels, class_id)
        surest, least_sure = _ends(shown, labels.confidence[shown], rank, show)
        known_class = KnownClass(
            name=labels.names[class_id],
            size=size,
            num_labeled=int(num_labeled[class_id]),
            surest=surest,
            least_sure=least_sure,
        )
        described.append(known_class)
    return described


def _known_classes(labels: Labels, rows: np.ndarray) -> list[int]:
    """List the known classes that have some of `rows`, the largest first."""
    sizes = labels.sizes(rows)
    class_ids = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    return [
        class_id
        for class_id in class_ids
        if class_id != JUNK and not labels.state.is_cluster(class_id)
    ]


def _members(labels: Labels, class_id: int) -> tuple[int, np.ndarray]:
    """Count a class's images in the pool, and list those worth showing. Copies have a list."""
    members = np.flatnonzero((labels.class_ids == class_id) & (labels.catalog.given < 0))
    originals = members[labels.guesses.originals[members] == members]
    return len(members), originals if len(originals) else members


def _center(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return normalize(mean_of(features, rows)[None])[0]


def _cosines(features: np.ndarray, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    return by_blocks(lambda block: features[rows[block]] @ center, len(rows))


def _ends(
    rows: np.ndarray, scores: np.ndarray, rank: int, show: Thumbnails
) -> tuple[list[Thumbnail], list[Thumbnail]]:
    """Show the `rows` with the highest and the lowest `scores`."""
    if rank >= MAX_CLASSES_WITH_THUMBNAILS:
        return [], []
    ranked = rows[np.argsort(-scores, kind="stable")].tolist()
    highest = ranked[:NUM_TYPICAL]
    lowest = ranked[NUM_TYPICAL:][::-1][:NUM_ATYPICAL]
    return list(map(show, highest)), list(map(show, lowest))


class Excerpt(NamedTuple):
    shown: list[Any]
    total: int


class Suspect(NamedTuple):
    image: Thumbnail
    label: str
    likelier: str


class Copies(NamedTuple):
    images: list[Thumbnail]
    size: int
    labels: list[str]
    """Those that its images were given."""


def describe_doubts(labels: Labels, show: Thumbnails) -> dict[str, Excerpt]:
    """Return the first entries of the lists `junk`, `suspects` and `copies`."""
    pool = labels.catalog.pool
    junk = pool[labels.class_ids[pool] == JUNK].tolist()
    suspects = labels.suspects
    shown_suspects = [
        Suspect(
            show(row), label=labels.names[labels.class_ids[row]], likelier=labels.names[likelier]
        )
        for row, likelier in suspects[:MAX_LISTED]
    ]
    return {
        "junk": Excerpt(list(map(show, junk[:MAX_LISTED])), total=len(junk)),
        "suspects": Excerpt(shown_suspects, total=len(suspects)),
        "copies": _copies(labels, show),
    }


def _copies(labels: Labels, show: Thumbnails) -> Excerpt:
    """List the sets of copies, starting with the sets that have a labelled image."""
    originals = labels.guesses.originals
    firsts = np.flatnonzero(np.bincount(originals) > 1)
    sets = []
    for first in firsts[:MAX_LISTED]:
        rows = np.flatnonzero(originals == first)
        classes = np.unique(labels.class_ids[rows[labels.catalog.given[rows] >= 0]])
        copies = Copies(
            images=list(map(show, rows[:MAX_COPIES_SHOWN].tolist())),
            size=len(rows),
            labels=[labels.names[each] for each in classes.tolist()],
        )
        sets.append(copies)
    return Excerpt(sets, total=len(firsts))
