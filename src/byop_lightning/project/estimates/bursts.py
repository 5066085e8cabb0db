"""Finding bursts that nobody has named, from the images' file names and times of capture.

A name or a time only proposes a burst. It is believed if the features agree.

Axes: N images.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from byop_lightning.clustering.groups import number_groups, renumbered
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.estimates.breakdown import Breakdown
from byop_lightning.project.export.sides import Links
from byop_lightning.project.labels import Labels
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.text import counted

MAX_GAP_SECONDS = 30
MAX_FRAMES = 100
"""A longer run of images is a stream, such as a plankton camera's."""
MIN_BURSTS = 5
MIN_BURSTS_PER_CLASS = 1.5
"""With fewer bursts for each named class, the names are more likely those of the classes."""
NEIGHBORS = 3
MIN_SHARE_BESIDE_OWN = 0.3
"""At least this share of the frames has another of its burst among its nearest neighbours."""
MIN_LIFT = 3
"""That also happens so many times as often as it would by chance."""
_FRAME_NUMBER = re.compile(r"(.*/)?([^/]*\d[^/]*?)(?:[-_ .]\D{0,5}\d+| ?\(\d+\))\.\w+")
"""A file's name that ends in a frame's number, after a part with a number of its own."""


class Bursts(NamedTuple):
    numbers: np.ndarray
    """A number that each image shares with its group, its burst and its copies, [N]."""
    found: np.ndarray
    """A number that each image shares with its unnamed burst, [N]."""
    notice: str | None
    """What was found that the user had not named, if anything."""


def bursts_of(labels: Labels, index: NeighborIndex) -> Bursts:
    catalog = labels.catalog
    is_unnamed = np.array(catalog.groups) == ""
    found = []
    notices = []
    for sign, proposed in _proposals(labels) if is_unnamed.any() else ():
        sizes = np.bincount(proposed)[proposed]
        is_frame = is_unnamed & (sizes > 1) & (sizes <= MAX_FRAMES)
        bursts = number_groups(np.where(is_frame, proposed, -1), len(catalog))
        if _are_bursts(bursts, is_frame, labels, index):
            found.append(bursts)
            count = counted(len(np.unique(bursts[is_frame])), "burst")
            notices.append(f"The {sign} show {count}, of {counted(int(is_frame.sum()), 'image')}.")
    if notices:
        notices.append(
            "A split, the expected accuracy and the counts' intervals keep each whole. To name "
            "them yourself, use data.group_pattern or data.group_column."
        )

    def joined(sets: list[np.ndarray]) -> np.ndarray:
        links = Links(sets=sets, pairs=np.zeros((0, 2), int))
        return renumbered(links.families(np.ones(len(catalog), bool)))

    named = number_groups(catalog.groups, len(catalog))
    return Bursts(
        numbers=joined([named, index.originals, *found]),
        found=joined(found),
        notice=" ".join(notices) or None,
    )


def _proposals(labels: Labels) -> Iterator[tuple[str, np.ndarray]]:
    """Yield what shows some bursts, and a number for each image's burst, [N]."""
    catalog = labels.catalog
    names = (path or name for path, name in zip(catalog.paths, catalog.ids, strict=True))
    matches = map(_FRAME_NUMBER.fullmatch, names)
    stems = [f"{match[1]}{match[2]}" if match else "" for match in matches]
    if any(stems):
        yield "file names", number_groups(stems, len(catalog))
    breakdown = Breakdown.of(catalog)
    for name in breakdown.time_columns:
        with suppress(InputError):  # Reading the table has said what is wrong with its dates.
            yield f"times in {name}", _runs_in_time(breakdown, name)


def _runs_in_time(breakdown: Breakdown, name: str) -> np.ndarray:
    """Number the runs of images of one folder that follow each other closely in time, [N]."""
    from byop_lightning.io.times import clocks_of, read_times

    columns = breakdown.columns
    days = read_times(columns, name).days.reindex(columns.cells[name])
    seconds = (days.to_numpy() + clocks_of(columns, name).to_numpy()) - np.datetime64(0, "s")
    seconds = seconds / np.timedelta64(1, "s")
    folders = breakdown.numbered(FOLDER)[1] if FOLDER in columns.cells else np.zeros(columns.size)
    order = np.lexsort((seconds, folders))
    goes_on = (np.diff(seconds[order]) <= MAX_GAP_SECONDS) & (np.diff(folders[order]) == 0)
    return np.cumsum(np.r_[0, ~goes_on])[np.argsort(order)]


def _are_bursts(
    bursts: np.ndarray, is_frame: np.ndarray, labels: Labels, index: NeighborIndex
) -> bool:
    num_named = len(np.unique(labels.answer[is_frame & (labels.answer >= 0)]))
    if len(np.unique(bursts[is_frame])) < max(MIN_BURSTS, MIN_BURSTS_PER_CLASS * num_named):
        return False
    learner = index.learner
    frames = np.flatnonzero(is_frame)
    nearest = learner.firsts[learner.nearest[learner.inverse_index[frames], :NEIGHBORS]]
    is_beside_own = (bursts[nearest] == bursts[frames, None]).any(axis=1)
    # Frames that are near-copies count as one point, and so are no neighbours.
    twins = renumbered(bursts[frames] * len(bursts) + index.originals[frames])
    share = (is_beside_own | (np.bincount(twins)[twins] > 1)).mean()
    by_chance = NEIGHBORS * (np.bincount(bursts)[bursts[frames]] - 1).mean() / len(bursts)
    return bool(share >= max(MIN_SHARE_BESIDE_OWN, min(0.9, MIN_LIFT * by_chance)))
