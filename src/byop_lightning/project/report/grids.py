"""Each label's images by the user's columns, laid out for the report and the review's page."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.estimates.breakdown import BATCH, Breakdown
from byop_lightning.project.labels import Labels
from byop_lightning.utils.errors import InputError

MAX_LABELS = 60
MAX_VALUES = 36
"""A column with more values gets no grid unasked. One that is asked for shows the largest."""
MAX_GRIDS = 8


class Grid(NamedTuple):
    title: str
    fields: list[str]
    headers: list[list[tuple[str, int]]]
    """For each field, its values and how many columns each spans."""
    rows: list[tuple[str, list[tuple[int, float]], int]]
    """Each label with its counts, how dark each is drawn from 0 to 1, and its total."""
    totals: list[int]
    """Those of the columns, and then of all images. They include what is cut."""
    is_cut: bool


def count_grids(labels: Labels, by: Sequence[str] = ()) -> list[Grid]:
    """Lay out the counts `by` some fields, and then by each column that has a few values."""
    breakdown = Breakdown.of(labels.catalog)
    times = [_period_of(breakdown, name) for name in breakdown.time_columns]
    periods = list(filter(None, times))
    names = [name for name in breakdown.columns.cells if name not in breakdown.time_columns]
    names.sort(key=lambda name: name in (FOLDER, BATCH))
    places = [name for name in names if _has_few_values(breakdown, [name])]
    pairs = [[place, period] for period in periods for place in places if place != BATCH]
    pairs = [pair for pair in pairs if _has_few_values(breakdown, pair)]
    first = [list(by)] if by else pairs[:1]
    singles = [[name] for name in periods[:1] + places + periods[1:] if [name] not in first]
    return [_grid(labels, breakdown, fields) for fields in (first + singles)[:MAX_GRIDS]]


def count_grid(labels: Labels, fields: list[str]) -> Grid:
    """Lay out the counts by some `fields`, or else by batch."""
    return _grid(labels, Breakdown.of(labels.catalog), fields or [BATCH])


def _has_few_values(breakdown: Breakdown, fields: list[str]) -> bool:
    mixes = set(zip(*map(breakdown.cells, fields), strict=True))
    return 1 < sum(map(any, mixes)) <= MAX_VALUES


def _period_of(breakdown: Breakdown, name: str) -> str | None:
    """Choose the period by which a column of times has a few values."""
    with suppress(InputError):  # Its dates are unclear. Asking for them says why.
        for period in ("week", "day", "month", "year"):
            if _has_few_values(breakdown, [f"{name}:{period}"]):
                return f"{name}:{period}"
    return None


def _grid(labels: Labels, breakdown: Breakdown, fields: list[str]) -> Grid:
    values, numbers = zip(*map(breakdown.numbered, fields), strict=True)
    mixes, columns = np.unique(np.column_stack(numbers), axis=0, return_inverse=True)
    shown = np.sort(np.argsort(-np.bincount(columns), kind="stable")[: MAX_VALUES + 1])
    is_shown = np.isin(columns, shown)
    counts = np.zeros((labels.state.num_classes, len(shown)), int)
    np.add.at(counts, (labels.class_ids[is_shown], np.searchsorted(shown, columns[is_shown])), 1)
    totals = np.bincount(labels.class_ids)
    class_ids = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]

    headers = []
    for level, names in enumerate(values):
        runs = groupby(mixes[shown, : level + 1].tolist())
        headers.append([(names[mix[-1]] or "(empty)", len(list(run))) for mix, run in runs])
    # The root keeps the small classes of a long tail in sight.
    shades = np.sqrt(counts / counts.max()).round(2)
    rows = [
        (
            labels.names[x],
            list(zip(counts[x].tolist(), shades[x].tolist(), strict=True)),
            int(totals[x]),
        )
        for x in class_ids[:MAX_LABELS].tolist()
    ]
    titles = [_in_words(field, breakdown) for field in fields]
    is_cut = len(class_ids) > MAX_LABELS or len(shown) < len(mixes)
    return Grid(
        " and ".join(titles),
        fields,
        headers,
        rows,
        [*counts.sum(axis=0).tolist(), len(columns)],
        is_cut,
    )


def _in_words(field: str, breakdown: Breakdown) -> str:
    name, _, period = field.rpartition(":")
    return f"{period} ({name})" if name in breakdown.time_columns else field
