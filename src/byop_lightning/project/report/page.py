"""report.html: one page with everything inside it, of a size that does not grow with the images."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.estimates.breakdown import BATCH, Breakdown
from byop_lightning.project.estimates.check import estimates_of
from byop_lightning.project.labels import Labels
from byop_lightning.project.report import figures
from byop_lightning.project.report.gallery import (
    Thumbnails,
    data_uri,
    describe_clusters,
    describe_doubts,
    describe_known,
)
from byop_lightning.project.report.results import Results, headline, score_table
from byop_lightning.project.store.settings import Notes
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.storage import write_text

MAP_POINTS = 1000
SKIPPED_SHOWN = 1000
MAX_LABELS = 60
MAX_VALUES = 36
"""A column with more values gets no grid unasked. One that is asked for shows the largest."""
MAX_GRIDS = 8
_FIGURE_TITLES = {
    "prior/by_class": "The prior by matched class",
    "by_class/bars": "Accuracy by class",
    "confusion/test": "Confusion of the test set",
}


def write_report(
    path: Path,
    results: Results,
    *,
    features: np.ndarray,
    show: Thumbnails,
    notes: Notes,
    by: Sequence[str],
    outlook: str | None,
    drift: str | None,
) -> None:
    """Write the page.

    Args:
        features: Those of all images, at unit length, [N, D].
        by: The fields of the first grid of counts, if the user has chosen any.
        outlook: What to expect of new images, if that has been estimated.
        drift: How the latest batch is unlike the earlier ones, if it is.
    """
    labels = results.labels
    state = labels.state
    pool = labels.catalog.pool
    overview = {}
    if results.shares:
        estimated = sorted(results.shares.values(), reverse=True)
        overview["Estimated class sizes"] = figures.prior_bars(estimated, results.true_shares)

    sample = np.random.default_rng(0).permutation(pool)[:MAP_POINTS]
    numbers = [state.classes[class_id].number for class_id in labels.class_ids[sample].tolist()]
    colours = np.array([-1 if number is None else number for number in numbers])
    with ThreadPoolExecutor(1) as beside:  # t-SNE leaves Python free to make the thumbnails.
        plane = beside.submit(figures.cluster_map, features[sample], colours)
        clusters = describe_clusters(labels, features, show)
        known = describe_known(labels, show)
        doubts = describe_doubts(labels, show)
    overview[f"Map of {len(sample):,} images (t-SNE)"] = plane.result()

    is_as_found = labels.action.id == 1
    page = _template().render(
        headline=headline(labels),
        settings=notes.settings,
        count=notes.count if is_as_found else None,
        warning=notes.warning if is_as_found else None,
        is_as_found=is_as_found,
        num_batches=labels.latest_batch,
        num_images=len(pool),
        num_labeled=len(labels.catalog) - len(pool),
        num_base=sum(not state.is_cluster(class_id) for class_id in state.current),
        num_confirmed=int(labels.is_confirmed.sum()),
        clusters=clusters,
        known=known,
        doubts=doubts,
        overview=_as_images(overview),
        details=_as_images(_details(results)),
        has_trained=bool(results.history),
        checked=_checked(labels),
        outlook=outlook,
        drift=drift,
        grids=count_grids(labels, by),
        scores=score_table(results.scores) if results.has_true_scores else [],
        by_head=results.by_head,
        merged_classes=results.merged_classes,
        passed_over=notes.passed_over,
        num_skipped=len(notes.skipped),
        skipped=list(notes.skipped.items())[:SKIPPED_SHOWN],
    )
    write_text(path, page)


def _checked(labels: Labels) -> dict[str, Any] | None:
    estimates = estimates_of(labels)
    if estimates is None:
        return None
    ordered = sorted(estimates.shares.items(), key=lambda entry: -entry[1].value)
    shares = [(labels.names[class_id], share) for class_id, share in ordered]
    return estimates._asdict() | {"shares": shares}


def _details(results: Results) -> dict[str, Figure]:
    details = {}
    history = results.history
    comparison = results.comparison
    if history and results.shares and "prior/estimated_0" in history[-1]:
        details["The prior over time"] = figures.prior_over_time(history)
    if comparison and comparison.num_clusters and comparison.novel_names:
        labels = results.labels
        numbers = [labels.state.classes[class_id].number or 0 for class_id in labels.clusters]
        figure = figures.confusion(comparison.confusion, comparison.novel_names, numbers)
        details["Confusion of the unlabelled images"] = figure
    details |= {_FIGURE_TITLES[key]: figure for key, figure in results.figures.items()}
    accuracies = figures.accuracies(history) if history else None
    if accuracies:
        details["Accuracy during training"] = accuracies
    if history:
        details["Training loss"] = figures.losses(history)
    return details


def _as_images(titled: dict[str, Figure]) -> dict[str, str]:
    images = {}
    for title, figure in titled.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        images[title] = data_uri(buffer, "image/png")
    return images


@cache
def _template() -> Any:
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html")


class Grid(NamedTuple):
    title: str
    headers: list[list[tuple[str, int]]]
    """For each field, its values and how many columns each spans."""
    rows: list[tuple[str, list[tuple[int, float]]]]
    """Each label with its counts, and how dark each is drawn, from 0 to 1."""
    is_cut: bool


def count_grids(labels: Labels, by: Sequence[str] = ()) -> list[Grid]:
    """Lay out the counts `by` some fields, and then by each column that has a few values."""
    breakdown = Breakdown(labels.catalog)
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
    totals = counts.sum(axis=1)
    class_ids = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]

    headers = []
    for level, names in enumerate(values):
        runs = groupby(mixes[shown, : level + 1].tolist())
        headers.append([(names[mix[-1]] or "(empty)", len(list(run))) for mix, run in runs])
    # The root keeps the small classes of a long tail in sight.
    shades = np.sqrt(counts / counts.max()).round(2)
    rows = [
        (labels.names[x], list(zip(counts[x].tolist(), shades[x].tolist(), strict=True)))
        for x in class_ids[:MAX_LABELS].tolist()
    ]
    titles = [_in_words(field, breakdown) for field in fields]
    is_cut = len(class_ids) > MAX_LABELS or len(shown) < len(mixes)
    return Grid(" and ".join(titles), headers, rows, is_cut)


def _in_words(field: str, breakdown: Breakdown) -> str:
    name, _, period = field.rpartition(":")
    return f"{period} ({name})" if name in breakdown.time_columns else field
