"""The report's lists of what fits nothing, of labels that look wrong, and of copies."""

from typing import Any, NamedTuple

import numpy as np

from byop_lightning.project.catalog import JUNK
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.thumbnails import Thumbnail, Thumbnails

MOST_LISTED = 100
MOST_COPIES_SHOWN = 5


class Excerpt(NamedTuple):
    shown: list[Any]
    total: int


class Suspect(NamedTuple):
    image: Thumbnail
    label: str
    likelier: str


class CopyGroup(NamedTuple):
    images: list[Thumbnail]
    size: int
    labels: list[str]
    """Those that its images were given."""


def describe_doubts(labels: Labels, show: Thumbnails) -> dict[str, Excerpt]:
    """Return the first entries of the lists `junk`, `suspects` and `copies`."""
    pool = labels.catalog.pool
    junk = pool[labels.group[pool] == JUNK].tolist()
    suspects = labels.suspects
    shown_suspects = [
        Suspect(show(row), label=labels.names[labels.group[row]], likelier=labels.names[likelier])
        for row, likelier in suspects[:MOST_LISTED]
    ]
    return {
        "junk": Excerpt(list(map(show, junk[:MOST_LISTED])), total=len(junk)),
        "suspects": Excerpt(shown_suspects, total=len(suspects)),
        "copies": _copies(labels, show),
    }


def _copies(labels: Labels, show: Thumbnails) -> Excerpt:
    """List the groups of copies. Those with a labelled image come first."""
    originals = labels.first.original
    firsts = np.flatnonzero(np.bincount(originals) > 1)
    groups = []
    for first in firsts[:MOST_LISTED]:
        rows = np.flatnonzero(originals == first)
        classes = np.unique(labels.group[rows[labels.catalog.given[rows] >= 0]])
        group = CopyGroup(
            images=list(map(show, rows[:MOST_COPIES_SHOWN].tolist())),
            size=len(rows),
            labels=[labels.names[each] for each in classes.tolist()],
        )
        groups.append(group)
    return Excerpt(groups, total=len(firsts))
