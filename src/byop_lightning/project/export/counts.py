"""The table of counts: a row for each label in each cell, with estimates, effort and changes.

Axes: N images, C classes by their id, T taxa (the table's labels), K cells.
"""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from byop_lightning.io.own_columns import OwnColumns, renamed_beside
from byop_lightning.io.tables.surveys import efforts_in, read_samples, read_taxa
from byop_lightning.project.estimates.breakdown import (
    BATCH,
    Breakdown,
    comparable,
    fields_in,
    in_words,
)
from byop_lightning.project.estimates.counts import Counts, estimate_counts
from byop_lightning.project.export.tables import Columns, as_written, data_frame
from byop_lightning.project.labels import Labels
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute
from byop_lightning.utils.text import counted, first_few

log = logging.getLogger(__name__)

MAX_ROWS = 5_000_000
Mix = tuple[str, ...]
"""A cell: its value of each field."""


@dataclass(kw_only=True)
class Query:
    """A table of counts that is asked for. Its fields are the arguments of `Project.counts`."""

    by: str | Sequence[str]
    effort: str | None = None
    samples: str | Path | None = None
    taxa: str | Path | Mapping[str, str] | None = None
    since: str | None = None


class Survey(NamedTuple):
    """The counts of all labels in all cells."""

    fields: list[str]
    mixes: list[Mix]
    steps: list[str]
    """The values of the last field, in order."""
    taxa: list[str]
    """The labels, from the commonest."""
    counts: Counts
    """[K, T] each."""
    advice: str | None
    """Which check would give the missing intervals, if any are missing."""


class CountTable(NamedTuple):
    ours: Columns
    own: OwnColumns
    """The fields' columns."""

    def for_csv(self) -> Columns:
        return {"label": self.ours["label"]} | as_written(self.own) | self.ours

    def frame(self) -> pd.DataFrame:
        frame = data_frame(self.ours, self.own)
        frame = frame.astype({x: float for x in self.ours if x.endswith(("low", "high", "rate"))})
        return frame[["label", *self.own.cells, *list(self.ours)[1:]]]


def survey_of(
    workspace: Workspace, fields: list[str], names: Mapping[int, str] | None = None
) -> Survey:
    """Estimate the counts in each mix of the `fields` that has images.

    Args:
        names: The label under which each class is counted, if not its own.
    """
    require(fields, "by needs at least one column, as in by=site,week.")
    labels = workspace.current_labels()
    breakdown = Breakdown.of(labels.catalog)
    values, numbers = zip(*map(breakdown.numbered, fields), strict=True)
    places, cells = np.unique(np.column_stack(numbers), axis=0, return_inverse=True)
    mixes = [tuple(map(list.__getitem__, values, mix)) for mix in places.tolist()]

    names = names or labels.names
    sizes = pd.Series(np.bincount(labels.class_ids)).rename(index=names)
    sizes = sizes[sizes > 0].groupby(level=0, sort=False).sum()
    taxa = sizes.sort_values(ascending=False, kind="stable").index
    require(
        len(mixes) * len(taxa) <= MAX_ROWS,
        f"{len(taxa):,} labels in {len(mixes):,} cells are more than {MAX_ROWS:,} rows. Count by "
        "fewer columns, or by a longer period.",
    )
    class_ids = range(labels.state.num_classes)
    grounds = workspace.chances()
    counts = estimate_counts(
        labels,
        grounds["chances"],
        cells,
        taxa=taxa.get_indexer([names.get(class_id) for class_id in class_ids]).clip(0),
        bursts=grounds["bursts"],
    )
    advice = _advice(labels, breakdown, fields, is_open=counts.is_unchecked)
    return Survey(fields, mixes, values[-1], taxa.tolist(), counts, advice)


def _advice(
    labels: Labels, breakdown: Breakdown, fields: list[str], is_open: np.ndarray
) -> str | None:
    """Name the smallest check that covers the guesses that are marked as open, [N]."""
    if not is_open.any():
        return None
    where: dict[str, str] = {}
    for field in dict.fromkeys([*fields, BATCH]):
        cells, numbers = breakdown.numbered(field)
        (first, *others) = np.unique(numbers[is_open])
        is_narrower = not breakdown.matching({field: cells[first]})[breakdown.matching(where)].all()
        if not others and cells[first] and is_narrower:
            where[field] = cells[first]
    in_python = f"300, where={where}" if where else "300"
    in_shell = f" {shlex.quote(f'where={in_words(where)}')}" if where else ""
    return (
        f"No check covers {counted(int(is_open.sum()), 'guessed image')} yet, so their counts have "
        f"no interval. For one, answer start_check({in_python}), or export format=check{in_shell}."
    )


def count_table(workspace: Workspace, query: Query) -> CountTable:
    """Lay out a row for each label in each cell that was sampled, zeros too."""
    labels = workspace.current_labels()
    fields = fields_in(query.by, labels.catalog)
    breakdown = Breakdown.of(labels.catalog)
    coarser = _coarser_names(labels, query.taxa)
    efforts = _efforts(breakdown, fields, query)
    earlier = workspace.at_snapshot(query.since) if query.since else None
    survey = survey_of(workspace, fields, coarser)
    if survey.advice:
        log.warning("%s", survey.advice)

    frame = _frame_of(survey)
    mixes = dict.fromkeys(survey.mixes)
    taxa = dict.fromkeys(survey.taxa)
    if earlier:
        # A class goes by its name of today, even if it has been renamed or merged since.
        homes = {each: labels.state.home(each) for each in earlier.labels.names}
        names = {x: coarser.get(homes[x], name) for x, name in earlier.labels.names.items()}
        then = survey_of(earlier, fields, names)
        mixes |= dict.fromkeys(then.mixes)
        taxa |= dict.fromkeys(then.taxa)
    if query.samples:
        mixes |= dict.fromkeys(_without_images(efforts, mixes, fields))
    rows = pd.MultiIndex.from_product([list(taxa), range(len(mixes))])
    places = {mix: place for place, mix in enumerate(mixes)}
    frame = frame.reindex(rows, fill_value=0)
    if query.effort:
        _add_rates(frame, fields, list(mixes), efforts)
    if earlier:
        before = _frame_of(then, [places[mix] for mix in then.mixes]).reindex(rows, fill_value=0)
        frame["images_then"] = before["images"]
        frame["estimate_then"] = before["estimate"]
        frame["change"] = (frame["estimate"] - before["estimate"]).round(1)

    ours: Columns = {"label": rows.get_level_values(0).tolist()}
    ours |= {name: _cells_of(frame[name], name in ("low", "high")) for name in frame}
    own = OwnColumns(size=len(rows))
    for name, place in renamed_beside(ours, {x: n for n, x in enumerate(fields)}).items():
        own.cells[name] = [mix[place] for mix in mixes] * len(taxa)
        for kind in breakdown.column_for(fields[place]).types.values():
            own.types[name] = kind
    return CountTable(ours, own)


def _without_images(sampled: Iterable[Mix], seen: Iterable[Mix], fields: list[str]) -> list[Mix]:
    """List the `sampled` cells that have no images, and name them, since a slip makes one too."""
    known = set(map(_spelled, seen))
    others = [mix for mix in sampled if _spelled(mix) not in known]
    for is_whole, verdict in [(True, "count as zeros"), (False, "are left out for a gap")]:
        mixes = [mix for mix in others if all(mix) == is_whole]
        if mixes:
            cells = [_described(mix, fields) for mix in mixes]
            log.info("These samples have no images, and %s: %s", verdict, first_few(cells))
    return list(filter(all, others))


def _add_rates(
    frame: pd.DataFrame, fields: list[str], mixes: list[Mix], efforts: dict[Mix, float]
) -> None:
    """Add each cell's effort to the `frame`, and the counts divided by it."""
    by_mix = {_spelled(mix): effort for mix, effort in efforts.items()}
    amounts = np.array([by_mix.get(_spelled(mix), np.nan) for mix in mixes])
    lacking = [mix for mix, amount in zip(mixes, amounts, strict=True) if not amount > 0]
    if lacking:
        log.warning(
            "There is no effort, and so no rate, for %s, such as %s.",
            counted(len(lacking), "cell"),
            _described(lacking[0], fields),
        )
    frame["effort"] = amounts[frame.index.get_level_values(1)]
    for count, rate in [("estimate", "rate"), ("low", "rate_low"), ("high", "rate_high")]:
        rates = frame[count] / frame["effort"].where(frame["effort"] > 0)
        frame[rate] = rates.map("{:.5g}".format).astype(float)


def _described(mix: Mix, fields: list[str]) -> str:
    return in_words(dict(zip(fields, mix, strict=True)))


def _spelled(mix: Mix) -> Mix:
    return tuple(map(comparable, mix))


def _frame_of(survey: Survey, places: Sequence[int] | None = None) -> pd.DataFrame:
    """Index a survey's counts by their label, and by the place of their cell."""
    rows = pd.MultiIndex.from_product([survey.taxa, places or range(len(survey.mixes))])
    names = ("images", "guessed", "estimate", "low", "high")
    return pd.DataFrame({name: getattr(survey.counts, name).T.ravel() for name in names}, rows)


def _cells_of(column: pd.Series, is_whole: bool) -> list[Any]:
    column = column.astype("Int64") if is_whole else column
    return column.astype(object).where(column.notna(), None).tolist()


def _coarser_names(labels: Labels, taxa: str | Path | Mapping[str, str] | None) -> dict[int, str]:
    """Return the label under which each class is counted."""
    if taxa is None:
        return labels.names
    parents = dict(taxa) if isinstance(taxa, Mapping) else read_taxa(absolute(taxa))
    by_class = {labels.state.find(str(name)): str(parent) for name, parent in parents.items()}
    present = np.unique(labels.class_ids).tolist()
    require(by_class.keys() & present, "taxa names none of the labels. counts() lists them.")
    others = [labels.names[class_id] for class_id in present if class_id not in by_class]
    if others:
        log.info("taxa does not list %s, so they keep their own rows.", ", ".join(others))
    return {class_id: by_class.get(class_id, name) for class_id, name in labels.names.items()}


def _efforts(breakdown: Breakdown, fields: list[str], query: Query) -> dict[Mix, float]:
    """Return the effort of each cell: the sum over its samples, or the one value of its images."""
    if not (query.samples or query.effort):
        return {}
    if query.samples:
        samples = read_samples(absolute(query.samples), [*fields, query.effort or ""])
        samples.date_format = breakdown.columns.date_format
        breakdown = Breakdown(samples)
    try:
        mixes = pd.Series(zip(*map(breakdown.cells, fields), strict=True), dtype=object)
        if not query.effort:
            return dict.fromkeys(mixes, np.nan)
        efforts = pd.Series(efforts_in(breakdown.cells(query.effort), query.effort))
    except InputError as error:
        raise InputError(f"{query.samples or 'effort'}: {error}") from error
    by_cell = efforts.groupby(mixes.map(_spelled), sort=False)
    if not query.samples:
        for mix in mixes[by_cell.transform("nunique") > 1][:1]:
            raise InputError(
                f"The images of {_described(mix, fields)} differ in "
                f"{query.effort}. To sum it over samples, give a table of those as samples=FILE.",
            )
        return dict(zip(mixes, by_cell.transform("first"), strict=True))
    # A cell's effort is unknown if that of any of its samples is.
    totals = by_cell.transform("sum").where(by_cell.transform("count") == by_cell.transform("size"))
    spellings = mixes.groupby(by_cell.ngroup()).transform("first")
    return dict(zip(spellings, totals, strict=True))
