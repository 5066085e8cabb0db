"""The figures of a sweep, at the width of a paper's column. Each setting has its own line.

Axes: S seeds, C classes by their rank, E epochs.
"""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from byop_lightning.project.report import figures
from byop_lightning.sweeps.comparison import Comparison, gathered
from byop_lightning.sweeps.names import MU
from byop_lightning.sweeps.summary import Repeats
from byop_lightning.utils.storage import replacing

log = logging.getLogger(__name__)

COLUMN_WIDTH = 3.25
"""In inches, as at CVPR."""
_PAPER_STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1,
    "lines.markersize": 2.5,
    "text.parse_math": False,  # A user's name may hold a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse the default, which is Type 3.
}
_SCORES = {
    "traditional/novel": "Accuracy (%)",
    "traditional/novel_macro": "Class average (%)",
    "prior/tv": "Prior error (%)",
}
_AXES = {"ir": "Imbalance ratio", "mu": f"Momentum {MU}"}
_LINE_STYLES = ("-", "--", "-.")
_COLLAPSE_MARK: dict[str, Any] = {"marker": "x", "color": "red", "markersize": 6, "linestyle": ""}
_LEGEND_CHARACTERS = 56
"""So many fit across a column, with 8 for each entry's line."""


class PriorHistory(NamedTuple):
    """What the histories of one setting's seeds say about the prior."""

    repeats: Repeats
    estimated: np.ndarray
    """The last epoch's shares, [S, C]."""
    true: np.ndarray
    """The true shares, [C]. It is empty without a truth."""
    errors: pd.DataFrame
    """The total variation between the two, [E, S]."""


@rc_context(_PAPER_STYLE)
def draw_all(comparison: Comparison) -> dict[str, Figure]:
    """Draw the figures that a sweep allows, by their names."""
    drawn = {}
    for axis in _AXES:
        if len({repeats.label.get(axis) for repeats in comparison.all_repeats} - {None}) > 1:
            drawn[axis] = plot_against(axis, comparison)
    histories = list(filter(None, map(read_prior_history, comparison.all_repeats)))
    if histories:
        drawn["prior"] = plot_priors(histories, comparison)
    with_errors = [history for history in histories if len(history.errors) > 1]
    if with_errors:
        drawn["error"] = plot_errors(with_errors, comparison)
    return drawn


@rc_context(_PAPER_STYLE)
def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=250)


def read_prior_history(repeats: Repeats) -> PriorHistory | None:
    """Read a setting's history.csv files. Return None for a method that has no prior."""
    estimated = []
    true = np.zeros(0)
    errors = {}
    for seed, folder in repeats.folders.items():
        try:
            history = pd.read_csv(folder / "history.csv")
            shares = history.filter(regex=r"^prior/estimated_\d+$").iloc[-1].to_numpy(float)
        except (OSError, ValueError, IndexError):
            log.warning(
                "Cannot read %s, so the figures of the prior lack it.", folder / "history.csv"
            )
            continue
        if len(shares):
            estimated.append(pd.Series(shares))
            true = history.filter(regex=r"^prior/true_\d+$").iloc[-1].to_numpy(float)
        if "prior/tv" in history:
            errors[seed] = history.dropna(subset="prior/tv").groupby("epoch")["prior/tv"].last()
    if not estimated:
        return None
    # Seeds that have estimated fewer classes give the others no share.
    return PriorHistory(
        repeats, pd.DataFrame(estimated).fillna(0).to_numpy(), true, pd.DataFrame(errors)
    )


def plot_priors(histories: Sequence[PriorHistory], comparison: Comparison) -> Figure:
    """Draw each setting's estimate against the true prior. A band spans its seeds."""
    figure, panels = _panels(histories, comparison, "Class, by rank", "Share of the pool")
    for axes, members in panels:
        true = members[0][0].true
        everything = np.concatenate([history.estimated.ravel() for history, _ in members])
        figures.show_shares(axes, everything, true)
        for history, style in members:
            shares = history.estimated
            ranks = np.arange(shares.shape[1])
            marker = "o" if len(ranks) <= 10 else ""
            axes.plot(ranks, shares.mean(axis=0), marker=marker, clip_on=False, **style)
            _band(axes, ranks, shares.min(axis=0), shares.max(axis=0), style)
        if len(true):
            axes.plot(true, color="black", linestyle=":", linewidth=1.3, label="True")
    _add_legend(figure)
    return figure


def plot_errors(histories: Sequence[PriorHistory], comparison: Comparison) -> Figure:
    """Draw how far each setting's estimate is from the true prior in every epoch."""
    figure, panels = _panels(histories, comparison, "Epoch", _SCORES["prior/tv"])
    for axes, members in panels:
        for history, style in members:
            errors = 100 * history.errors
            axes.plot(errors.index, errors.mean(axis=1), **style)
            _band(axes, errors.index, errors.min(axis=1), errors.max(axis=1), style)
            if history.repeats.collapsed:
                _mark_collapses(axes, errors.index[-1:], errors.mean(axis=1).to_numpy()[-1:])
        axes.set_ylim(bottom=0)
    _add_legend(figure)
    return figure


def plot_against(axis: str, comparison: Comparison) -> Figure:
    """Draw a line for each setting of the other keys, with one deviation as its error bar."""

    def line_name(repeats: Repeats) -> str:
        parts = [comparison.method_name(repeats, without=axis)]
        if axis != "ir" and len(comparison.splits) > 1:
            parts.append(comparison.split_name(repeats))
        elif comparison.has_several_data_sets:
            parts.append(comparison.data_name(repeats))
        return ", ".join(parts)

    with_axis = [each for each in comparison.all_repeats if each.label.get(axis) is not None]
    values = sorted({repeats.label[axis] for repeats in with_axis})
    figure = figures.new_figure(COLUMN_WIDTH, 0.3 + 1.15 * len(_SCORES))
    for place, (key, title) in enumerate(_SCORES.items(), start=1):
        axes = figures.add_axes(figure, len(_SCORES), 1, place, xlabel=_AXES[axis], ylabel=title)
        for number, line in enumerate(gathered(with_axis, line_name)):
            scored = [repeats for repeats in line if repeats.mean(key) is not None]
            scored.sort(key=lambda repeats: repeats.label[axis])
            places = np.array([values.index(repeats.label[axis]) for repeats in scored])
            means = np.array([100 * (repeats.mean(key) or 0) for repeats in scored])
            deviations = [100 * (repeats.deviation(key) or 0) for repeats in scored]
            style = _style(number, label=line_name(line[0]))
            axes.errorbar(places, means, deviations, marker="o", capsize=2, **style)
            has_collapsed = np.array([bool(repeats.collapsed) for repeats in scored], bool)
            if has_collapsed.any():
                _mark_collapses(axes, places[has_collapsed], means[has_collapsed])
        axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
        axes.label_outer()
    _add_legend(figure)
    return figure


def _panels(
    histories: Sequence[PriorHistory], comparison: Comparison, xlabel: str, ylabel: str
) -> tuple[Figure, list[tuple[Axes, list[tuple[PriorHistory, dict[str, Any]]]]]]:
    """Make a panel for each split, and give each setting a style that all panels share."""
    by_split: dict[str, list[PriorHistory]] = {}
    for history in sorted(histories, key=lambda each: comparison.place_of(each.repeats)):
        by_split.setdefault(comparison.split_name(history.repeats), []).append(history)
    methods = list(dict.fromkeys(map(comparison.method_name, comparison.all_repeats)))
    across = min(2, len(by_split))
    down = math.ceil(len(by_split) / across)
    figure = figures.new_figure(COLUMN_WIDTH, 0.3 + (1.9 if across == 1 else 1.4) * down)
    panels = []
    for place, (title, members) in enumerate(by_split.items()):
        axes = figures.add_axes(figure, down, across, place + 1, title=title)
        axes.set_xlabel(xlabel if place >= len(by_split) - across else "")
        axes.set_ylabel("" if place % across else ylabel)
        names = [comparison.method_name(history.repeats) for history in members]
        styles = [_style(methods.index(name), label=name) for name in names]
        panels.append((axes, list(zip(members, styles, strict=True))))
    return figure, panels


def _add_legend(figure: Figure) -> None:
    """Put one legend under all panels, and make the figure taller by as much."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    across = max(1, _LEGEND_CHARACTERS // (8 + max(map(len, entries), default=0)))
    figure.set_figheight(figure.get_figheight() + 0.15 * math.ceil(len(entries) / across))
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=across, frameon=False
    )


def _mark_collapses(axes: Axes, x: Any, y: Any) -> None:
    axes.plot(x, y, label="A run has collapsed", **_COLLAPSE_MARK)


def _band(axes: Axes, x: Any, low: Any, high: Any, style: dict[str, Any]) -> None:
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _style(number: int, label: str) -> dict[str, Any]:
    return {
        "color": figures.color_of(number % 10),
        "linestyle": _LINE_STYLES[number // 10 % len(_LINE_STYLES)],
        "label": label.lstrip("_"),  # A legend leaves out a label that begins so.
    }
