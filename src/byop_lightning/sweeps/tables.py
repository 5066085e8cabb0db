"""A summary as text, CSV, Markdown, LaTeX and plots."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.sweeps.plots import draw_all
from byop_lightning.sweeps.summary import Repeats
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import Ledger
from byop_lightning.utils.storage import replacing, write_text

MAIN_SCORES = (
    "traditional/novel",
    "traditional/novel_macro",
    "traditional/one_cluster",
    "gcd/all",
    "gcd/old",
    "gcd/new",
    "gcd/macro",
    "aware/base",
    "aware/novel",
    "agnostic/base",
    "agnostic/novel",
    "prior/tv",
)
_PLOTS = ("ir", "mu", "prior", "error")


def table(all_repeats: Sequence[Repeats], keys: Sequence[str]) -> list[list[str]]:
    """A header and the rows, in percent. The paper's figure stands in brackets."""
    keys = [key for key in keys if any(repeats.mean(key) is not None for repeats in all_repeats)]

    def cell(repeats: Repeats, key: str) -> str:
        paper = f" (paper {100 * repeats.paper[key]:.1f})" if key in repeats.paper else ""
        return repeats.text(key) + paper

    any_collapsed = any(repeats.collapsed for repeats in all_repeats)
    rows = [[*all_repeats[0].label, "runs", *(["collapsed"] if any_collapsed else []), *keys]]
    for repeats in all_repeats:
        row = [*map(_plain, repeats.label.values()), str(len(repeats.scores))]
        if any_collapsed:
            row.append(
                f"{len(repeats.collapsed)} of {len(repeats.scores)}" if repeats.collapsed else ""
            )
        rows.append(row + [cell(repeats, key) for key in keys])
    return rows


def _plain(value: object) -> str:
    return "" if value is None else str(value)


def render(rows: list[list[str]], style: str) -> str:
    """`style` is one of tabulate's formats."""
    if style == "github":
        rows = [[re.sub(r"([|<>*`\[\]\\])", r"\\\1", cell) for cell in row] for row in rows]
    return tabulate(rows, "firstrow", style, disable_numparse=True)


def write_summary(all_repeats: Sequence[Repeats], keys: Sequence[str], folder: Path) -> list[Path]:
    """Write the tables and plots. Refuses to replace a file that is not an earlier summary's."""
    tables = [folder / f"summary.{suffix}" for suffix in ("csv", "md", "tex")]
    plots = {name: folder / f"summary_{name}.png" for name in _PLOTS}
    drawn = draw_all(all_repeats)
    written = [*tables, *(plots[name] for name in drawn)]
    ours = [path for path in (*tables, *plots.values()) if path.is_file() and _is_ours(path)]
    for path in written:
        require(
            path in ours or not os.path.lexists(path),
            f"{path} is in the way: summarize did not write it, or it was edited since. Move it, "
            "or choose another folder with out=DIR.",
        )
    rows = table(all_repeats, keys)
    _write_all_scores(all_repeats, tables[0])
    write_text(tables[1], render(rows, "github") + "\n")
    write_text(tables[2], render(rows, "latex_booktabs").replace("±", r"$\pm$") + "\n")
    Ledger(folder).add(*(path.name for path in tables))
    for name, path in plots.items():
        if name in drawn:
            with replacing(path) as draft:
                drawn[name].savefig(draft)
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


def _write_all_scores(all_repeats: Sequence[Repeats], path: Path) -> None:
    keys = sorted(
        {key for repeats in all_repeats for scores in repeats.scores.values() for key in scores}
    )
    papers = sorted({key for repeats in all_repeats for key in repeats.paper})
    header = [*all_repeats[0].label, "runs", "seeds", "collapsed"]
    header += [f"{key} {part}" for key in keys for part in ("mean", "std")]
    header += [f"{key} paper" for key in papers]
    rows = []
    for repeats in all_repeats:
        seeds = " ".join(map(str, sorted(repeats.scores)))
        row = [*repeats.label.values(), len(repeats.scores), seeds, len(repeats.collapsed)]
        for key in keys:
            row += [repeats.mean(key), repeats.deviation(key)]
        rows.append([*row, *map(repeats.paper.get, papers)])
    write_csv(path, header, rows)
