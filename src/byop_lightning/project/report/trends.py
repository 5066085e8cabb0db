"""A picture of each class's estimated counts over time and by site, with their intervals."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from byop_lightning.project.estimates.breakdown import Breakdown
from byop_lightning.project.export.counts import Survey, survey_of
from byop_lightning.project.report.figures import add_axes, color_of, new_figure, plain_text
from byop_lightning.project.workspace import Workspace

MAX_CLASSES = 30
MAX_LINES = 8
MAX_TICKS = 4
PANELS_PER_ROW = 5


def trends_of(workspace: Workspace, fields: list[str]) -> tuple[Figure, str]:
    """Draw the counts by some `fields`, with any time along the panels, and write the caption."""
    breakdown = Breakdown.of(workspace.labels.catalog)
    fields = sorted(fields, key=breakdown.is_temporal)
    survey = survey_of(workspace, fields)
    caption = ["Points are estimates of the true counts, and bars are 95% intervals."]
    if len(survey.taxa) > MAX_CLASSES or len({mix[:-1] for mix in survey.mixes}) > MAX_LINES:
        caption.append("These are the largest.")
    caption += filter(None, [survey.advice])
    return trends(survey, breakdown.is_temporal(fields[-1])), " ".join(caption)


def trends(survey: Survey, is_temporal: bool) -> Figure:
    """Draw a panel for each of the largest classes.

    The survey's last field runs along each panel, and each mix of its other fields is a line.

    Args:
        is_temporal: Whether the last field is a time, so that the points are joined.
    """
    counts = survey.counts
    lines: dict[str, list[int]] = {}
    for cell, mix in enumerate(survey.mixes):
        lines.setdefault(", ".join(value or "(empty)" for value in mix[:-1]), []).append(cell)
    largest = sorted(lines, key=lambda name: -counts.images[lines[name]].sum())[:MAX_LINES]
    shown = [name for name in lines if name in largest]
    steps = survey.steps
    places = np.array([steps.index(mix[-1]) for mix in survey.mixes], float)

    taxa = survey.taxa[:MAX_CLASSES]
    num_columns = min(PANELS_PER_ROW, len(taxa))
    num_rows = math.ceil(len(taxa) / num_columns)
    figure = new_figure(10.5, 0.6 + 1.55 * num_rows)
    for taxon, name in enumerate(taxa):
        axes = add_axes(figure, num_rows, num_columns, taxon + 1)
        axes.set_title(plain_text(name, 26) or f"Class {taxon + 1}", size=9)
        for number, line in enumerate(shown):
            cells = lines[line]
            # Lines are shifted a little, so that their intervals do not hide each other.
            across = places[cells] + 0.3 * ((number + 0.5) / len(shown) - 0.5)
            color = tuple(color_of(number))
            axes.vlines(
                across, counts.low[cells, taxon], counts.high[cells, taxon], color, alpha=0.5
            )
            style = "o-" if is_temporal else "o"
            label = plain_text(line, 26) or f"Line {number + 1}"
            axes.plot(
                across, counts.estimate[cells, taxon], style, c=color, ms=3, lw=1, label=label
            )
        ticks = range(0, len(steps), math.ceil(len(steps) / MAX_TICKS))
        names = [plain_text(steps[tick] or "(empty)", 12) or "" for tick in ticks]
        axes.set_xticks(ticks, names, rotation=20 * (max(map(len, names)) > 7))
        axes.set(xlim=(-0.4, len(steps) - 0.6), ylim=(0, max(1, axes.get_ylim()[1])))
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.tick_params(labelsize=7)
    if len(survey.fields) > 1:
        handles = figure.axes[0].get_lines()
        labels = [str(each.get_label()) for each in handles]
        figure.legend(handles, labels, loc="outside upper center", ncols=MAX_LINES, frameon=False)
    figure.supylabel("Estimated images", size=9)
    return figure
