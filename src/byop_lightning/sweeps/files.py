"""The files of a summary: every run and every mean as CSV, and a paper's table and figures."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from byop_lightning.io.tables.writing import write_csv
from byop_lightning.sweeps import plots
from byop_lightning.sweeps.comparison import Comparison
from byop_lightning.sweeps.paper_table import PaperTable
from byop_lightning.sweeps.summary import Repeats, in_order_of_labels
from byop_lightning.sweeps.typesetting import SIGNATURE, as_latex, as_markdown
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import Ledger
from byop_lightning.utils.storage import write_text

_FIGURE_FILES = {
    f"summary_{name}.{suffix}": name
    for name in ("ir", "mu", "prior", "error")
    for suffix in ("png", "pdf")
}


def write_summary(comparison: Comparison, table: PaperTable, folder: Path) -> list[str]:
    """Write the files, and return their names. Only an earlier summary's files are replaced."""
    writers: dict[str, Callable[[Path], None]] = {
        "summary.csv": partial(_write_means, comparison),
        "runs.csv": partial(_write_runs, in_order_of_labels(comparison.all_repeats)),
        "summary.md": partial(write_text, text=as_markdown(table)),
        "summary.tex": partial(write_text, text=as_latex(table)),
    }
    drawn = plots.draw_all(comparison)
    for file, name in _FIGURE_FILES.items():
        if name in drawn:
            writers[file] = partial(plots.save, drawn[name])
    ours = {name for name in (*writers, *_FIGURE_FILES) if _is_ours(folder / name)}
    for name in writers:
        require(
            name in ours or not os.path.lexists(folder / name),
            f"{folder / name} is in the way: summarize did not write it, or it was edited since. "
            "Move it, or choose another folder with out=DIR.",
        )
    for name, write in writers.items():
        write(folder / name)
        Ledger(folder).add(name)
    for name in ours - writers.keys():
        (folder / name).unlink()
    return list(writers)


def _is_ours(path: Path) -> bool:
    ledger = Ledger(path.parent)
    if ledger.file.exists() or not path.is_file():
        return ledger.is_unchanged(path.name)
    # A summary from before the ledger, or copied without it, is known by its words.
    text = path.with_name("summary.csv") if path.name in _FIGURE_FILES else path
    words = rb"seed,collapsed,folder" if path.name == "runs.csv" else rb"data\W+recipe\W+experiment"
    content = text.read_bytes() if text.is_file() else b""
    return bool(re.search(words, content)) or SIGNATURE.encode() in content


def _score_keys(all_repeats: Sequence[Repeats]) -> list[str]:
    return sorted(
        {key for each in all_repeats for scores in each.scores.values() for key in scores}
    )


def _write_runs(all_repeats: Sequence[Repeats], path: Path) -> None:
    keys = _score_keys(all_repeats)
    rows = [
        [
            *repeats.label.values(),
            seed,
            int(seed in repeats.collapsed),
            str(repeats.folders[seed]),
            *map(repeats.scores[seed].get, keys),
        ]
        for repeats in all_repeats
        for seed in sorted(repeats.scores)
    ]
    write_csv(path, [*all_repeats[0].label, "seed", "collapsed", "folder", *keys], rows)


def _write_means(comparison: Comparison, path: Path) -> None:
    all_repeats = in_order_of_labels(comparison.all_repeats)
    keys = _score_keys(all_repeats)
    papers = sorted({key for repeats in all_repeats for key in repeats.paper})
    rows = []
    for repeats in all_repeats:
        row: dict[str, Any] = repeats.label | {
            "runs": len(repeats.scores),
            "seeds": " ".join(map(str, sorted(repeats.scores))),
            "collapsed": len(repeats.collapsed),
        }
        for key in keys:
            row |= {f"{key} mean": repeats.mean(key), f"{key} std": repeats.deviation(key)}
        row |= {f"{key} paper": repeats.paper.get(key) for key in papers}
        row["label_free_pick"] = int(comparison.is_label_free_pick(repeats))
        for key in keys if comparison.baseline else []:
            difference = comparison.difference(repeats, key) or (None, None, None)
            columns = [f"{key} {part}" for part in ("difference", "low", "high")]
            row |= zip(columns, difference, strict=True)
        rows.append(row)
    write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
