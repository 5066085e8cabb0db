"""The figures of a sweep, in which each setting has its own line.

Axes: S seeds, C classes by their rank, E epochs.
"""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from byop_lightning.project.report import figures
from byop_lightning.sweeps.summary import Repeats, split_by

log = logging.getLogger(__name__)

_SCORES = {
    "traditional/novel": "Accuracy (%)",
    "traditional/novel_macro": "Class-averaged accuracy (%)",
    "prior/tv": "Prior error (total variation, %)",
}
_DATA_KEYS = ("data", "ir")
"""Settings that agree in these, and in their true prior, share a panel."""
_PANELS_ACROSS = 3
_LINE_STYLES = ("-", "--", "-.")
_COLLAPSE_MARK: dict[str, Any] = {"marker": "x", "color": "red", "markersize": 11, "linestyle": ""}


class PriorHistory(NamedTuple):
    """What the histories of one setting's seeds say about the prior."""

    repeats: Repeats
    estimated: np.ndarray
    """The last epoch's shares, [S, C]."""
    true: np.ndarray
    """The true shares, [C]. It is empty without a truth."""
    errors: pd.DataFrame
    """The total variation between the two, [E, S]."""


def draw_all(all_repeats: Sequence[Repeats]) -> dict[str, Figure]:
    """Draw the figures that these repeated runs allow, by their names."""
    drawn = {}
    for axis in ("ir", "mu"):
        if len({repeats.label.get(axis) for repeats in all_repeats} - {None}) > 1:
            drawn[axis] = plot_against(axis, all_repeats)
    histories = list(filter(None, map(read_prior_history, all_repeats)))
    if histories:
        drawn["prior"] = plot_priors(histories)
    with_errors = [history for history in histories if len(history.errors) > 1]
    if with_errors:
        drawn["error"] = plot_errors(with_errors)
    return drawn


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


def plot_priors(histories: Sequence[PriorHistory]) -> Figure:
    """Draw each setting's estimate against the true prior. A band spans its seeds."""
    figure, panels = _panels(histories, xlabel="Class, by rank", ylabel="Share of the pool")
    for axes, members in panels:
        true = members[0][0].true
        everything = np.concatenate([history.estimated.ravel() for history, _ in members])
        figures.show_shares(axes, everything, true)
        for history, style in members:
            shares = history.estimated
            ranks = np.arange(shares.shape[1])
            axes.plot(ranks, shares.mean(axis=0), marker="o", markersize=3, **style)
            _band(axes, ranks, shares.min(axis=0), shares.max(axis=0), style)
        if len(true):
            axes.plot(true, color="black", linestyle=":", linewidth=2, label="True")
        axes.legend(frameon=False, fontsize=7)
    return figure


def plot_errors(histories: Sequence[PriorHistory]) -> Figure:
    """Draw how far each setting's estimate is from the true prior in every epoch."""
    figure, panels = _panels(histories, xlabel="Epoch", ylabel=_SCORES["prior/tv"])
    for axes, members in panels:
        for history, style in members:
            errors = 100 * history.errors
            axes.plot(errors.index, errors.mean(axis=1), **style)
            _band(axes, errors.index, errors.min(axis=1), errors.max(axis=1), style)
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False, fontsize=7)
    return figure


def plot_against(axis: str, all_repeats: Sequence[Repeats]) -> Figure:
    """Draw a line for each setting of the other keys, with one deviation as its error bar."""
    lines = split_by(
        [repeats for repeats in all_repeats if repeats.label.get(axis) is not None], [axis]
    )
    named = _varying([line[0] for line in lines], ignored=[axis])
    values = sorted({repeats.label[axis] for line in lines for repeats in line})
    figure = figures.new_figure(11, 3.6 + 0.2 * (len(lines) // 3))
    for place, (key, title) in enumerate(_SCORES.items(), start=1):
        axes = figures.add_axes(figure, 1, 3, place, xlabel=axis, ylabel=title)
        for number, line in enumerate(lines):
            scored = [repeats for repeats in line if repeats.mean(key) is not None]
            scored.sort(key=lambda repeats: repeats.label[axis])
            places = np.array([values.index(repeats.label[axis]) for repeats in scored])
            means = np.array([100 * (repeats.mean(key) or 0) for repeats in scored])
            deviations = [100 * (repeats.deviation(key) or 0) for repeats in scored]
            label = _name(line[0], named) if place == 1 else None
            axes.errorbar(
                places, means, deviations, marker="o", capsize=3, label=label, **_style(number)
            )
            has_collapsed = np.array([bool(repeats.collapsed) for repeats in scored], bool)
            axes.plot(places[has_collapsed], means[has_collapsed], **_COLLAPSE_MARK)
        axes.set_xticks(range(len(values)), map(str, values))
    handles = figure.axes[0].get_legend_handles_labels()[0]
    if any(repeats.collapsed for line in lines for repeats in line):
        handles.append(Line2D([], [], label="A run has collapsed", **_COLLAPSE_MARK))
    if handles:
        figure.legend(
            handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize=9
        )
    return figure


def _panels(
    histories: Sequence[PriorHistory], **labels: str
) -> tuple[Figure, list[tuple[Axes, list[tuple[PriorHistory, dict[str, Any]]]]]]:
    """Make a panel for each true prior, and give each setting in it a style and a label."""
    alike = defaultdict(list)
    for history in histories:
        data = [history.repeats.label.get(key) for key in _DATA_KEYS]
        alike[json.dumps([data, history.true.round(6).tolist()])].append(history)
    all_repeats = [history.repeats for history in histories]
    named = _varying(all_repeats, ignored=_DATA_KEYS) or ["experiment"]
    names = list(dict.fromkeys(_name(repeats, named) for repeats in all_repeats))
    across = min(_PANELS_ACROSS, len(alike))
    down = math.ceil(len(alike) / across)
    figure = figures.new_figure(4.6 * across, 3.6 * down)
    panels = []
    for place, members in enumerate(alike.values(), start=1):
        title = _name(members[0].repeats, _DATA_KEYS)
        styled = []
        for history in members:
            repeats = history.repeats
            label = _name(repeats, named)
            style = _style(names.index(label))
            if repeats.collapsed:
                label += f" ({len(repeats.collapsed)} of {len(repeats.scores)} collapsed)"
            styled.append((history, style | {"label": label}))
        panels.append(
            (figures.add_axes(figure, down, across, place, title=title, **labels), styled)
        )
    return figure, panels


def _band(axes: Axes, x: Any, low: Any, high: Any, style: dict[str, Any]) -> None:
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _style(number: int) -> dict[str, Any]:
    line_style = _LINE_STYLES[number // 10 % len(_LINE_STYLES)]
    return {"color": figures.color_of(number % 10), "linestyle": line_style}


def _varying(all_repeats: Sequence[Repeats], ignored: Sequence[str]) -> list[str]:
    first = all_repeats[0].label
    keys = [key for key in first if key not in ignored]
    return [key for key in keys if any(repeats.label[key] != first[key] for repeats in all_repeats)]


def _name(repeats: Repeats, keys: Sequence[str]) -> str:
    parts = [f"{key}={repeats.label[key]}" for key in keys if repeats.label.get(key) is not None]
    return ", ".join(parts).replace("$", r"\$").lstrip("_")
