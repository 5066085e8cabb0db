"""The table of labels in its several layouts: dataset, counts, assignments and prior."""

import hashlib
import os
from collections import UserString
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from byop_lightning.io.own_columns import REVISION, OwnColumns, is_number, renamed_beside
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.project.estimates.check import all_estimates, estimates_of
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK, State

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, list[Any]]


class Assignment(NamedTuple):
    """Where one image went. Exactly one of `cluster` and `known_class` is not None."""

    id: str
    cluster: int | None
    known_class: str | None
    confidence: float
    fits_nothing: bool | None
    """Whether the class or cluster is only the closest one. It is None if the run cannot tell."""
    anchor: str | None
    """The id of the image that stands for the cluster."""
    copy_of: str | None
    """The id of the first image of which this one is a copy or a near-copy."""
    name: str | None
    """The name of the known class, or the one that a person has given the cluster."""
    source: str
    """`guessed`, or `confirmed` by a person."""


def write_columns(path: Path, columns: Columns, delimiter: str = ",") -> None:
    write_csv(path, list(columns), zip(*columns.values(), strict=True), delimiter)


def dataset_columns(labels: Labels, rows: Sequence[int] | None = None) -> Columns:
    """Lay out dataset.csv, for all images or for some `rows`."""
    columns = labels.catalog.columns
    own = columns if rows is None else columns.take(rows)
    revision = {REVISION: [labels.action.revision] * own.size}
    return label_columns(labels, rows) | renamed_beside(revision, as_written(own)) | revision


def manifest_columns(labels: Labels, rows: Sequence[int], ours: Columns) -> Columns:
    """Put an export's own columns before those of dataset.csv."""
    return ours | renamed_beside(ours, dataset_columns(labels, rows))


def as_written(columns: OwnColumns) -> Columns:
    """Lay out the user's columns as they were typed. A negative number is no formula."""
    return {
        name: [UserString(cell) if cell[:1] == "-" and is_number(cell) else cell for cell in cells]
        for name, cells in columns.cells.items()
    }


def data_frame(ours: Columns, own: OwnColumns) -> "pd.DataFrame":
    """Put the user's columns beside ours, each with its type."""
    import pandas as pd

    frame = pd.DataFrame(ours)
    for name in own.cells:
        values = own.values(name)
        has_gaps_in_integers = None in values and any(type(value) is int for value in values)
        frame[name] = pd.Series(values, dtype="Int64" if has_gaps_in_integers else None)
    return frame


def label_columns(labels: Labels, rows: Sequence[int] | None = None) -> Columns:
    """Lay out the columns of dataset.csv that are ours."""
    catalog = labels.catalog
    rows = list(range(len(catalog)) if rows is None else rows)
    class_ids = labels.class_ids[rows].tolist()
    names = [labels.names[class_id] for class_id in class_ids]
    return {
        "id": [catalog.ids[row] for row in rows],
        "label": names,
        "source": labels.sources[rows].tolist(),
        "confidence": labels.confidence[rows].round(4).tolist(),
        "cluster": [labels.state.classes[class_id].number for class_id in class_ids],
        "batch": catalog.batch[rows].tolist(),
        # The label again, so that a copy shows its own corrections, however old it is.
        "written_as": names,
        # The letter keeps a spreadsheet from reading a key as a number.
        "key": [f"k{catalog.keys[row]}" for row in rows],
    }


def counts_columns(labels: Labels) -> Columns:
    """Count the pool's images of each label and batch, with the shares that a check gives."""
    pool = labels.catalog.pool
    totals = labels.sizes(pool)
    estimates = estimates_of(labels)
    shares = estimates.shares if estimates and not estimates.scope else {}
    by_size = np.argsort(-totals, kind="stable").tolist()
    class_ids = [class_id for class_id in by_size if totals[class_id] or class_id in shares]

    columns: Columns = {
        "label": [labels.names[class_id] for class_id in class_ids],
        "images": totals[class_ids].tolist(),
    }
    for batch in range(1, labels.latest_batch + 1):
        sizes = labels.sizes(pool[labels.catalog.batch[pool] == batch])
        columns[f"batch_{batch}"] = sizes[class_ids].tolist()
    for place, name in enumerate(["true_share", "low", "high"]):
        columns[name] = [round(shares[x][place], 4) if x in shares else None for x in class_ids]
    return columns


def checks_columns(labels: Labels) -> Columns:
    """Lay out checks.csv, which has a row for each check that has an answer."""
    checks = all_estimates(labels)
    columns: Columns = {
        "check": list(range(1, len(checks) + 1)),
        "batches": [check.num_batches for check in checks],
        "planned": [check.planned for check in checks],
        "answered": [check.size for check in checks],
    }
    figures: dict[str, list[Any]] = {
        "accuracy": [check.accuracy for check in checks],
        "guesses": [check.of_guesses for check in checks],
        "latest_batch": [check.of_latest_batch for check in checks],
    }
    for name, intervals in figures.items():
        for place, ending in enumerate(["", "_low", "_high"]):
            columns[name + ending] = [each and round(each[place], 4) for each in intervals]
    return columns | {"where": [check.where for check in checks]}


def anchors_of(ids: Sequence[str], class_ids: np.ndarray, confidence: np.ndarray) -> dict[int, str]:
    """Choose an image to stand for each of the `class_ids`, by a lottery that favours sure ones.

    An image's ticket comes from its file name alone. So a cluster that gains or loses a few images
    nearly always keeps its anchor, where its most typical image would change. This is MinHash.
    """
    names = (os.path.basename(each).encode(errors="surrogateescape") for each in ids)  # noqa: PTH119
    hashes = np.frombuffer(b"".join(hashlib.sha256(name).digest()[:4] for name in names), "<u4")
    tickets = -np.log((hashes + 0.5) / 2**32) / np.square(confidence.clip(1e-3))
    order = np.argsort(-tickets, kind="stable")
    winners = dict(zip(class_ids[order].tolist(), order.tolist(), strict=True))
    return {class_id: ids[row] for class_id, row in winners.items()}


def cluster_anchors(labels: Labels) -> dict[int, str]:
    """Return the id of the image that stands for each cluster, by its class."""
    pool = labels.catalog.pool
    rows = pool[labels.class_ids[pool] != JUNK]
    ids = [labels.catalog.ids[row] for row in rows.tolist()]
    anchors = anchors_of(ids, labels.class_ids[rows], labels.confidence[rows])
    return {
        class_id: name for class_id, name in anchors.items() if labels.state.is_cluster(class_id)
    }


def assign(
    ids: Sequence[str],
    *,
    class_ids: np.ndarray,
    confidence: np.ndarray,
    fits_nothing: np.ndarray | None,
    state: State,
    anchors: dict[int, str],
) -> list[Assignment]:
    """Make a row for each image, from its closest class."""
    described = [state.classes[class_id] for class_id in class_ids.tolist()]
    chances = confidence if fits_nothing is None else np.where(fits_nothing, 0, confidence)
    columns: Columns = {
        "id": list(ids),
        "cluster": [number for _, number in described],
        "known_class": [name if number is None else None for name, number in described],
        "confidence": chances.astype(float).round(4).tolist(),
        "fits_nothing": [None] * len(ids) if fits_nothing is None else fits_nothing.tolist(),
        "anchor": [anchors.get(class_id) for class_id in class_ids.tolist()],
        "copy_of": [None] * len(ids),
        "name": [name for name, _ in described],
        "source": ["guessed"] * len(ids),
    }
    return list(map(Assignment, *(columns[name] for name in Assignment._fields)))


def pool_assignments(labels: Labels, marks_doubts: bool) -> list[Assignment]:
    """Lay out assignments.csv, which has a row for each image that came without a label."""
    catalog = labels.catalog
    pool = catalog.pool
    is_junk = labels.class_ids[pool] == JUNK
    assignments = assign(
        [catalog.ids[row] for row in pool.tolist()],
        class_ids=labels.closest[pool],
        confidence=labels.confidence[pool],
        fits_nothing=is_junk if marks_doubts or is_junk.any() else None,
        state=labels.state,
        anchors=cluster_anchors(labels),
    )
    originals = labels.guesses.originals[pool]
    for place in np.flatnonzero((originals != pool) & marks_doubts):
        assignments[place] = assignments[place]._replace(copy_of=catalog.ids[originals[place]])
    for place in np.flatnonzero(labels.is_confirmed[pool]):
        assignments[place] = assignments[place]._replace(source="confirmed")
    return assignments


def write_assignments(
    path: Path, assignments: Iterable[Assignment], threshold: float | None = None
) -> None:
    """Write a row for each image. With a `threshold`, a last column marks those below it."""
    place = Assignment._fields.index("fits_nothing")
    numbers = {None: (None,), False: (0,), True: (1,)}

    def cells(row: Assignment) -> tuple[Any, ...]:
        mark = () if threshold is None else (int(row.confidence < threshold),)
        return row[:place] + numbers[row.fits_nothing] + row[place + 1 :] + mark

    header = [*Assignment._fields, *([] if threshold is None else ["needs_review"])]
    write_csv(path, header, map(cells, assignments))


def cluster_shares(labels: Labels) -> dict[int, float]:
    """Return each cluster's share of the pool's images in clusters, by its class."""
    sizes = labels.sizes(labels.catalog.pool)[labels.clusters]
    return dict(zip(labels.clusters, (sizes / max(1, sizes.sum())).tolist(), strict=True))


def write_prior(path: Path, state: State, shares: dict[int, float], true: np.ndarray) -> None:
    """Write prior.csv. The `true` shares, which are descending, pair up with ours by rank."""
    by_size = sorted(shares, key=lambda class_id: -shares[class_id])
    true_share = dict(zip_longest(by_size, true[: len(shares)].tolist(), fillvalue=0.0))
    columns: Columns = {
        "cluster": [state.classes[class_id].number for class_id in shares],
        "estimated": list(shares.values()),
    }
    if len(true):
        columns["true"] = [true_share[class_id] for class_id in shares]
    write_columns(path, columns)
