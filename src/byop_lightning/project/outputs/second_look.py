"""The report's lists of what fits nothing, of labels that look wrong, and of copies."""

from typing import Any, NamedTuple

import numpy as np

from byop_lightning.project.outputs.result import Doubts, Result
from byop_lightning.project.outputs.thumbnails import Thumbnail, thumbnail

MOST_LISTED = 100
MOST_COPIES_SHOWN = 5


class Listing(NamedTuple):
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


def describe_doubts(result: Result) -> dict[str, Listing]:
    """Return the listings `junk`, `suspects` and `copies`, if the run looked for them."""
    doubts = result.doubts
    if doubts is None:
        return {}
    junk = np.flatnonzero(doubts.fits_nothing)
    names = result.known_names
    suspects = [
        Suspect(
            thumbnail(*result.image(row), result.framing),
            names[result.labeled_classes[row]],
            names[likelier],
        )
        for row, likelier in doubts.suspects[:MOST_LISTED]
    ]
    junk_shown = [
        thumbnail(result.ids[row], result.images[row], result.framing) for row in junk[:MOST_LISTED]
    ]
    return {
        "junk": Listing(junk_shown, len(junk)),
        "suspects": Listing(suspects, len(doubts.suspects)),
        "copies": _copies(result, doubts),
    }


def _copies(result: Result, doubts: Doubts) -> Listing:
    """List the groups of copies. Those with a labelled image come first."""
    firsts = np.flatnonzero(np.bincount(doubts.originals) > 1)
    groups = []
    for first in firsts[:MOST_LISTED]:
        rows = np.flatnonzero(doubts.originals == first)
        classes = np.unique(result.labeled_classes[rows[rows < len(result.labeled_ids)]])
        images = [thumbnail(*result.image(row), result.framing) for row in rows[:MOST_COPIES_SHOWN]]
        groups.append(
            CopyGroup(
                images, len(rows), [result.known_names[each] for each in classes[classes >= 0]]
            )
        )
    return Listing(groups, len(firsts))
