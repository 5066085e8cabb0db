"""Tables to be answered in a spreadsheet, and one that EcoTaxa imports."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from byop_lightning.io.tables.table import ECOTAXA_STATUS
from byop_lightning.project.batches.files import ImageFiles
from byop_lightning.project.estimates.breakdown import Breakdown
from byop_lightning.project.export import layouts
from byop_lightning.project.export.dataset import Request, items_for, write_whole
from byop_lightning.project.export.tables import Columns, as_written, write_columns
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)

ECOTAXA_TABLE = "ecotaxa_byop.tsv"
_ECOTAXA_PREFIXES = ("object_", "sample_", "acq_", "process_")


def write_sheet(workspace: Workspace, rows: Sequence[int], out: Path, is_blind: bool) -> None:
    """Write a row for each image, with an empty label. A blind sheet shows no guess."""
    labels = workspace.labels
    catalog = labels.catalog
    columns: Columns = {"id": [catalog.ids[row] for row in rows], "label": [""] * len(rows)}
    if not is_blind:
        columns["guess"] = [labels.names[class_id] for class_id in labels.class_ids[rows].tolist()]
    columns |= {
        "path": [str(next(workspace.files.places(row), "")) for row in rows],
        "written_as": [""] * len(rows),
        "key": [f"k{catalog.keys[row]}" for row in rows],
    }
    write_columns(out, columns)
    log.info(
        "Wrote %s to %s. Fill in %s, and read it back:\npython -m byop_lightning.review run=%s "
        "answers=%s",
        counted(len(rows), "image"),
        out,
        "every label, from the top and even where you are unsure" if is_blind else "the labels",
        shlex.quote(str(workspace.folder.path)),
        shlex.quote(str(out)),
    )


def export_ecotaxa(labels: Labels, files: ImageFiles, request: Request) -> None:
    """Write EcoTaxa's table, alone if `out` names one, and else in a folder with the images."""
    out = request.out
    if request.is_one_file:
        rows = np.flatnonzero(request.guessed | (labels.answer >= 0)).tolist()
        names = [Path(labels.catalog.paths[row] or labels.catalog.ids[row]).name for row in rows]
        _write_ecotaxa(out, labels, rows, names)
    else:
        items = items_for(labels, files, request.guessed, request.skip_missing)
        rows = [item.row for item in items]

        def write(draft: Path) -> None:
            paths = layouts.write_for_browsers(draft, items, suffixes=(".jpg", ".jpeg", ".png"))
            names = [path.name for path in paths]
            _write_ecotaxa(draft / ECOTAXA_TABLE, labels, rows, names)

        write_whole(out, write)
    log.info("Wrote %s to %s", counted(len(rows), "image"), out)


def _write_ecotaxa(path: Path, labels: Labels, rows: list[int], file_names: list[str]) -> None:
    catalog = labels.catalog
    class_ids = labels.class_ids[rows].tolist()
    # EcoTaxa looks a category up in its taxonomy, which has neither clusters nor our junk.
    categories = [labels.state.classes[x].name or "" if x != JUNK else "" for x in class_ids]
    statuses = np.where(labels.answer[rows] >= 0, "validated", "predicted")
    columns: Columns = {
        "img_file_name": file_names,
        "object_id": _object_ids(labels, rows),
        "sample_id": [f"batch_{number}" for number in catalog.batch[rows].tolist()],
    }
    own = catalog.columns.take(rows)
    kinds = {}
    for name, cells in as_written(own).items():
        if name.startswith(_ECOTAXA_PREFIXES) and not name.startswith("object_annotation"):
            ours = columns.get(name, [""] * len(rows))
            columns[name] = [cell or other for cell, other in zip(cells, ours, strict=True)]
            is_numeric = all(type(x) in (int, float, type(None)) for x in own.values(name))
            kinds[name] = "[f]" if is_numeric and not name.endswith("_id") else "[t]"
    breakdown = Breakdown(own)
    times = _dates_and_times(breakdown)
    kinds |= dict.fromkeys(times, "[t]")
    columns |= times | {
        "object_annotation_category": categories,
        ECOTAXA_STATUS: np.where(np.array(categories) != "", statuses, "").tolist(),
    }
    typed = {name: [kinds.get(name, "[t]"), *cells] for name, cells in columns.items()}
    write_columns(path, typed, delimiter="\t")
    others = [name for name in own.cells if name not in (*columns, *breakdown.time_columns)]
    if others:
        log.info("EcoTaxa has no place for %s, which format=csv keeps.", ", ".join(others))


def _object_ids(labels: Labels, rows: list[int]) -> list[str]:
    """Name each image by its file, and where two files share a name also by its number."""
    catalog = labels.catalog
    stems = [
        Path(path).stem if path else name
        for path, name in zip(catalog.paths, catalog.ids, strict=True)
    ]
    firsts = dict(zip(stems[::-1], range(len(stems))[::-1], strict=True))
    return [
        stems[row] if firsts[stems[row]] == row else f"{stems[row]}_{catalog.numbers[row]}"
        for row in rows
    ]


def _dates_and_times(breakdown: Breakdown) -> Columns:
    import pandas as pd

    from byop_lightning.io.times import clocks_of

    if not breakdown.time_columns:
        return {}
    name, _ = breakdown.period_in("day")
    clocks = pd.Timestamp(0) + clocks_of(breakdown.columns, name)
    return {
        "object_date": [day.replace("-", "") for day in breakdown.cells("day")],
        "object_time": clocks.dt.strftime("%H%M%S").fillna("").tolist(),
    }
