"""The next batch: telling its images from the earlier ones, and giving them their first guesses.

Axes: N images of the project, M new ones, D features.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.io.feature_files import holds_features
from byop_lightning.io.file_facts import with_times
from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.io.listing import Listing
from byop_lightning.io.own_columns import FOLDER
from byop_lightning.io.readers import ArrayReader, FeatureReader, FolderReader, TableReader
from byop_lightning.io.tables.table import TABLE_SUFFIXES
from byop_lightning.project.catalog import JUNK, Catalog
from byop_lightning.project.contents import Batch, Settings
from byop_lightning.project.embedder import Embedder
from byop_lightning.project.files import ImageFiles
from byop_lightning.project.founding import keys_of, paths_of
from byop_lightning.project.guessing import change_with_all_groups, first_guesses
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.predicting import list_new
from byop_lightning.project.state import Change
from byop_lightning.utils.blocks import check_count, spilling
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import JUNK_LABEL
from byop_lightning.utils.storage import absolute
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)

SAME_FEATURE = 0.999
"""Two rows of one id, whose features have this cosine, are one image that was embedded twice."""


def read_batch(images: Any, *, labeled: Any, labels: Any, truth: Any, **options: Any) -> Listing:
    """List the next batch. The arguments are those of `Project.add`."""
    cache_dir = options.pop("cache_dir")
    common = {"truth": truth, "cache_dir": cache_dir, "needs_pool": False}
    common["group_pattern"] = options.pop("group_pattern", None)
    path = absolute(images) if isinstance(images, str | Path) else None
    require(images is not None or labeled is not None, "Give the next batch as images=DIR.")
    require(
        path is None or path.exists(), f"images must be a folder or a file, and {path} is neither."
    )
    if path and path.is_file() and holds_features(path):
        require(labeled is None, "Features take their labels from a table. Give it as labels.")
        return FeatureReader(file=path, labels=labels, **common, **options).read()
    if path and path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        require(labeled is None and labels is None, "A table of images holds its own labels.")
        return TableReader(file=path, **common, **options).read()
    if (path and path.is_dir()) or images is None:
        if labels is not None:
            require(labeled is None, "Give the labels as folders or as a table, but not as both.")
            return TableReader(file=labels, unlabeled=path, **common, **options).read()
        if options.pop("group_column", None):
            log.warning("A folder has no column of groups, so each of its images counts singly.")
        return FolderReader(unlabeled=path, labeled=labeled, **common, **options).read()
    if getattr(images, "ndim", None) == 2:
        require(
            labeled is None and labels is None and truth is None,
            "A matrix of features takes no labels. Save it as a file, or answer afterwards.",
        )
        return list_new(images, cache_dir)
    pool = [path] if path else images
    return ArrayReader(unlabeled=pool, labeled=labeled, labels=labels, **common).read()


@dataclass(kw_only=True)
class Arrivals:
    """A listing, divided into the images that a project has and those that it lacks.

    Attributes:
        known: The images that it has.
        known_rows: Their rows in the project.
        new: The others, without any that could not be read.
        keys: A hash of each new image's content.
        features: The new images' features at unit length, [M, D].
    """

    known: Listing
    known_rows: list[int]
    new: Listing
    keys: list[str]
    features: np.ndarray


def sort_arrivals(
    listing: Listing, catalog: Catalog, features: np.ndarray, embedder: Embedder
) -> Arrivals:
    """Find the images of `listing` that are new to `catalog`, and embed only those.

    Args:
        features: Those of the catalogue's images, at unit length, [N, D].
    """
    if listing.features is not None:
        embedder.check_given(listing.features, features.shape[1])
    keys = keys_of(listing, known={})
    rows = _rows_by_content(listing, keys, catalog)
    if listing.features is not None:
        rows |= _rows_by_id(listing, catalog, features, taken=rows)
    positions = [position for position in range(len(listing)) if position not in rows]
    check_count(len(catalog) + len(positions), "images in the project with this batch")

    new = listing.take(positions)
    new_features = features[:0]
    if len(new) and new.features is not None:
        new_features = unit_rows(new.features)
    elif len(new):
        settings = embedder.settings
        if settings.pixel_ranges is not None:
            embedder.encoder.measure(new.images, known=settings.pixel_ranges)
        inputs, failures = embedder.inputs(new.images)
        for row in sorted(failures):
            listing.skip(new.ids[row], failures[row])
        readable = [row for row in range(len(new)) if row not in failures]
        require(readable or rows, "None of the images could be read.")
        positions = [positions[row] for row in readable]
        new = listing.take(positions)
        if readable:
            new_features = unit_rows(embedder.features(inputs[readable]))
    return Arrivals(
        known=listing.take(list(rows)),
        known_rows=list(rows.values()),
        new=new,
        keys=[keys[position] for position in positions],
        features=new_features,
    )


def _rows_by_content(listing: Listing, keys: list[str], catalog: Catalog) -> dict[int, int]:
    """Map positions in `listing` to rows with the same content.

    A further copy counts as new. So does one under another name in another group, since it ties the
    two groups together.
    """
    has_groups = any(catalog.shot_with)
    free_rows = defaultdict(list)
    for row, key in enumerate(catalog.keys):
        free_rows[key].append(row)
    rows = {}
    for needs_same_name in (True, False):
        for position, key in enumerate(keys):
            name = Path(listing.ids[position]).name
            for row in [] if position in rows else free_rows.get(key, []):
                group = listing.groups[position]
                is_elsewhere = has_groups and group not in ("", catalog.shot_with[row])
                if Path(catalog.ids[row]).name == name or not (needs_same_name or is_elsewhere):
                    rows[position] = row
                    free_rows[key].remove(row)
                    break
    return rows


def _rows_by_id(
    listing: Listing, catalog: Catalog, features: np.ndarray, taken: dict[int, int]
) -> dict[int, int]:
    """Map positions in `listing` to rows of the same id, whose features differ by rounding."""
    assert listing.features is not None
    taken_rows = set(taken.values())
    free_rows = {name: row for row, name in enumerate(catalog.ids) if row not in taken_rows}
    rows = {}
    for position, name in enumerate(listing.ids):
        if position not in taken and name in free_rows:
            feature = listing.features[position].astype(float)
            if feature @ features[free_rows[name]] > SAME_FEATURE * np.linalg.norm(feature):
                rows[position] = free_rows[name]
    return rows


class GivenLabels:
    """Finds the groups of a batch's labels. A class that is new is added to `change`."""

    def __init__(self, history: History, change: Change) -> None:
        self._history = history
        self._change = change
        self._groups = {"": -1, JUNK_LABEL: JUNK}

    def group_of(self, name: str) -> int:
        if name not in self._groups:
            group = self._history.state.find_given(name)
            if group is None:
                group = self._history.new_group(name, self._change, is_cluster=False)
            self._groups[name] = group
        return self._groups[name]


def labels_as_answers(arrivals: Arrivals, labels: Labels, given: GivenLabels) -> list[list[Any]]:
    """Turn the labels that earlier images have now, and did not have then, into answers."""
    answers = []
    overruled = []
    homes = labels.state.homes(labels.state.num_groups)
    for name, row in zip(arrivals.known.labels, arrivals.known_rows, strict=True):
        given_then = labels.catalog.given[row]
        if not name or labels.state.given_names.get(name) == given_then:
            continue
        group = given.group_of(name)
        if group in (labels.answer[row], homes[given_then]):
            continue
        if labels.is_confirmed[row]:
            overruled.append(labels.catalog.ids[row])
        else:
            answers.append([labels.catalog.keys[row], group])
    if answers:
        log.info("The labels of %s count as answers.", counted(len(answers), "earlier image"))
    if overruled:
        log.warning(
            "Your answers stand for %s that now came with another label, such as %s.",
            counted(len(overruled), "image"),
            overruled[0],
        )
    return answers


def answers_only(arrivals: Arrivals, history: History, labels: Labels) -> Step | None:
    """Return the action for a batch that has no new image, if it has new labels."""
    change: Change = {}
    answers = labels_as_answers(arrivals, labels, GivenLabels(history, change))
    if not answers:
        return None
    return Step(f"Read {counted(len(answers), 'label')}", change | {"answers": answers})


def update_known(catalog: Catalog, arrivals: Arrivals, files: ImageFiles, renames: bool) -> None:
    """Note what `arrivals` say about earlier images, and where any lost one lies now."""
    known = arrivals.known
    _update_columns(catalog, known, arrivals.known_rows)
    other_ids = set(catalog.ids) - {catalog.ids[row] for row in arrivals.known_rows}
    for position, (row, path) in enumerate(zip(arrivals.known_rows, paths_of(known), strict=True)):
        catalog.truth[row] = known.truth[position] or catalog.truth[row]
        if renames and known.ids[position] not in other_ids:
            catalog.ids[row] = known.ids[position]
        if path and path != catalog.paths[row] and (renames or _is_lost(files, row)):
            catalog.paths[row] = path


def _update_columns(catalog: Catalog, known: Listing, rows: list[int]) -> None:
    """Fill the empty cells of the earlier images. A table that lists the same id corrects them."""
    listed = with_times(known.columns, known.images)
    catalog.columns.fill(rows, listed)
    # A folder is named from wherever the batch starts, so another name for it is no correction.
    listed.cells.pop(FOLDER, None)
    same = [place for place, row in enumerate(rows) if catalog.ids[row] == known.ids[place]]
    same_rows = [rows[place] for place in same]
    num_corrected = catalog.columns.fill(same_rows, listed.take(same), replaces=True)
    if num_corrected:
        log.info("The table corrects %s of earlier images.", counted(num_corrected, "cell"))
    num_kept = catalog.columns.fill(rows, listed)
    if num_kept:
        log.warning(
            "Copies of earlier images have other values in %s. The first ones stay.",
            counted(num_kept, "cell"),
        )


def _is_lost(files: ImageFiles, row: int) -> bool:
    try:
        files.source(row)
    except UnreadableImage:
        return True
    return False


def next_batch(
    arrivals: Arrivals,
    *,
    history: History,
    labels: Labels,
    features: np.ndarray,
    settings: Settings,
) -> tuple[Catalog, Batch]:
    """Give the new images their first guesses, and return them as rows and as a batch.

    The earlier images keep their labels. By those, a new one joins a group or starts a cluster.

    Args:
        features: Those of the earlier images, at unit length, [N, D].
    """
    new = arrivals.new
    number = labels.latest_batch + 1
    state = labels.state
    change = change_with_all_groups(history) | {"batch": number}
    given_labels = GivenLabels(history, change)
    new_given = np.array([given_labels.group_of(name) for name in new.labels], int)
    junk = [[arrivals.keys[row], JUNK] for row in np.flatnonzero(new_given == JUNK)]
    change["answers"] = [*labels_as_answers(arrivals, labels, given_labels), *junk]
    new_given[new_given == JUNK] = -1

    all_features = spilling((len(features) + len(new), features.shape[1]), np.float32)
    np.concatenate([features, arrivals.features], out=all_features)
    homes = state.homes(state.num_groups)
    # Merged clusters may look unlike each other, so each stays a class of its own in the fit.
    is_merged = homes[labels.first.closest] == labels.closest
    arrays = first_guesses(
        all_features,
        group=np.r_[labels.group, new_given],
        closest=np.r_[np.where(is_merged, labels.first.closest, labels.closest), new_given],
        confidence=np.r_[labels.confidence, np.ones(len(new))],
        given=np.r_[homes[labels.catalog.given], new_given],
        shot_with=np.array(labels.catalog.shot_with + new.groups, object),
        history=history,
        change=change,
        settings=settings,
    )
    taken_ids = set(labels.catalog.ids)
    rows_added = Catalog(
        ids=[f"{name} (batch {number})" if name in taken_ids else name for name in new.ids],
        keys=arrivals.keys,
        paths=paths_of(new),
        truth=new.truth,
        given=new_given,
        batch=np.full(len(new), number),
        shot_with=new.groups,
        columns=with_times(new.columns, new.images),
    )
    batch = Batch(
        size=len(new),
        change=change,
        read_features=lambda: arrivals.features,
        read_arrays=lambda: arrays,
    )
    return rows_added, batch
