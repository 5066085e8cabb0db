"""A summary as text, CSV, Markdown, LaTeX and plots."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.project.outputs import figures
from byop_lightning.runner.summary import Group, split_by
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import Ledger
from byop_lightning.utils.storage import replacing, write_text

MAIN_SCORES = (
    "traditional/novel",
    "traditional/novel_macro",
    "traditional/one_cluster",
    "aware/base",
    "aware/novel",
    "agnostic/base",
    "agnostic/novel",
    "prior/tv",
)
_PLOTTED = {
    "traditional/novel": "Accuracy (%)",
    "traditional/novel_macro": "Class-averaged accuracy (%)",
    "prior/tv": "Prior error (total variation, %)",
}


def table(groups: Sequence[Group], keys: Sequence[str]) -> list[list[str]]:
    """A header and the rows, in percent. The paper's figure stands in brackets."""
    keys = [key for key in keys if any(group.mean(key) is not None for group in groups)]

    def cell(group: Group, key: str) -> str:
        paper = f" (paper {100 * group.paper[key]:.1f})" if key in group.paper else ""
        return group.text(key) + paper

    rows = [
        [
            *map(_plain, group.label.values()),
            str(len(group.scores)),
            *(cell(group, k) for k in keys),
        ]
        for group in groups
    ]
    return [[*groups[0].label, "runs", *keys], *rows]


def _plain(value: object) -> str:
    return "" if value is None else str(value)


def render(rows: list[list[str]], style: str) -> str:
    """`style` is one of tabulate's formats."""
    if style == "github":
        rows = [[re.sub(r"([|<>*`\[\]\\])", r"\\\1", cell) for cell in row] for row in rows]
    return tabulate(rows, "firstrow", style, disable_numparse=True)


def write_summary(groups: Sequence[Group], keys: Sequence[str], folder: Path) -> list[Path]:
    """Write the tables and plots. Refuses to replace a file that is not an earlier summary's."""
    tables = [folder / f"summary.{suffix}" for suffix in ("csv", "md", "tex")]
    plots = {axis: folder / f"summary_{axis}.png" for axis in ("ir", "mu")}
    varied = [axis for axis in plots if len({g.label.get(axis) for g in groups} - {None}) > 1]
    written = [*tables, *(plots[axis] for axis in varied)]
    ours = [path for path in (*tables, *plots.values()) if path.is_file() and _is_ours(path)]
    for path in written:
        require(
            path in ours or not os.path.lexists(path),
            f"{path} is in the way: summarize did not write it, or it was edited since. Move it, "
            "or choose another folder with out=DIR.",
        )
    rows = table(groups, keys)
    _write_all_scores(groups, tables[0])
    write_text(tables[1], render(rows, "github") + "\n")
    write_text(tables[2], render(rows, "latex_booktabs").replace("±", r"$\pm$") + "\n")
    Ledger(folder).add(*(path.name for path in tables))
    for axis, path in plots.items():
        if axis in varied:
            with replacing(path) as draft:
                plot_against(axis, groups).savefig(draft)
            Ledger(folder).add(path.name)
        elif path in ours:
            path.unlink()
    return written


def _is_ours(path: Path) -> bool:
    ledger = Ledger(path.parent)
    if ledger.file.exists():
        return ledger.is_unchanged(path.name)
    # A summary from before the ledger, or copied without it, is known by its first columns.
    text = path.with_name("summary.csv") if path.suffix == ".png" else path
    return text.is_file() and bool(re.search(rb"data\W+recipe\W+experiment", text.read_bytes()))


def _write_all_scores(groups: Sequence[Group], path: Path) -> None:
    keys = sorted({key for group in groups for scores in group.scores.values() for key in scores})
    papers = sorted({key for group in groups for key in group.paper})
    header = [*groups[0].label, "runs", "seeds"]
    header += [f"{key} {part}" for key in keys for part in ("mean", "std")]
    rows = (
        [
            *group.label.values(),
            len(group.scores),
            " ".join(map(str, sorted(group.scores))),
            *(value for key in keys for value in (group.mean(key), group.deviation(key))),
            *map(group.paper.get, papers),
        ]
        for group in groups
    )
    write_csv(path, [*header, *(f"{key} paper" for key in papers)], rows)


def plot_against(axis: str, groups: Sequence[Group]) -> figures.Figure:
    """A line for each setting of the other keys, with one deviation as its error bar."""
    lines = split_by([group for group in groups if group.label.get(axis) is not None], [axis])
    first = lines[0][0].label
    named = [k for k in first if k != axis and any(ln[0].label[k] != first[k] for ln in lines)]
    values = sorted({group.label[axis] for line in lines for group in line})
    figure = figures.new_figure(11, 3.6 + 0.2 * (len(lines) // 3))
    for place, (key, title) in enumerate(_PLOTTED.items(), start=1):
        axes = figures.add_axes(figure, 1, 3, place, xlabel=axis, ylabel=title)
        for number, line in enumerate(lines):
            means = [group.mean(key) for group in line]
            points = sorted(
                (values.index(group.label[axis]), 100 * mean, 100 * (group.deviation(key) or 0))
                for group, mean in zip(line, means, strict=True)
                if mean is not None
            )
            name = ", ".join(
                f"{k}={line[0].label[k]}" for k in named if line[0].label[k] is not None
            )
            axes.errorbar(
                *np.reshape(points, (-1, 3)).T,
                color=figures.color_of(number),
                marker="o",
                capsize=3,
                label=name.replace("$", r"\$") if place == 1 else None,
            )
        axes.set_xticks(range(len(values)), map(str, values))
    if named:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure
