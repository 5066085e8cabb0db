"""Exporting a project's images with their labels, for other tools or as folders in the run."""

import itertools
import logging
import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage
from byop_lightning.io.own_columns import FOLDER, renamed_beside
from byop_lightning.project.batches.files import ChangedImage, ImageFiles
from byop_lightning.project.export import layouts
from byop_lightning.project.export.tables import (
    Columns,
    counts_columns,
    dataset_columns,
    manifest_columns,
    write_columns,
)
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.ownership import EXPORT, Ledger, run_that_owns
from byop_lightning.utils.storage import check_writable, draft_of, drafting
from byop_lightning.utils.text import counted, known_folder

log = logging.getLogger(__name__)

SHEETS = ("questions", "check")
FORMATS = ("folders", "csv", "counts", "fiftyone", "label_studio", "ecotaxa", "model", *SHEETS)
MAX_NAMED = 20


@dataclass(kw_only=True)
class Request:
    """An export that is asked for. Its fields are the arguments of `Project.export`."""

    out: Path
    format: str
    guessed: bool = True
    links: bool = False
    skip_missing: bool = False
    split: float | None = None
    afresh: bool = False
    by: str | Sequence[str] | None = None
    effort: str | None = None
    samples: str | Path | None = None
    taxa: str | Path | Mapping[str, str] | None = None
    since: str | None = None
    size: int | None = None
    where: Mapping[str, Any] | None = None

    @property
    def is_one_file(self) -> bool:
        """Whether `out` is a file. EcoTaxa's table goes with its images or without them."""
        if self.format == "ecotaxa":
            return self.out.suffix.lower() in (".tsv", ".csv", ".txt", ".zip", ".xlsx")
        return self.format not in ("folders", "fiftyone", "model")

    @property
    def manifest(self) -> Path:
        """Where the columns of plain folders go. Programs take all within those for a class."""
        return self.out.with_name(f"{self.out.name}-manifest.csv")

    def check(self) -> None:
        """Refuse an export that cannot be made, or that would replace anything."""
        out = self.out
        kind = self.format
        require(kind in FORMATS, f"format must be {', '.join(FORMATS)}, not {kind}.")
        fits = {
            "links=true": not self.links or kind in ("folders", "fiftyone"),
            "guessed=false": self.guessed or kind not in ("counts", "model", *SHEETS),
            "split": self.split is None or kind == "folders",
            "afresh=true": not self.afresh or self.split is not None,
            "by": self.by is None or kind == "counts",
            "since": self.since is None or kind in ("counts", "csv"),
            "size": self.size is None or kind in SHEETS,
            "where": self.where is None or kind == "check",
        }
        for option, is_fitting in fits.items():
            require(is_fitting, f"{option} has no meaning with format={kind}.")
        for option in ("effort", "samples", "taxa", *(["since"] if kind == "counts" else [])):
            require(
                self.by or getattr(self, option) is None,
                f"{option} goes with format=counts and by, as in by=site,week.",
            )
        require(self.size is None or self.size > 0, f"size must be 1 or more, not {self.size}.")
        require(
            kind != "ecotaxa" or not self.is_one_file or out.match("ecotaxa*.tsv"),
            f"EcoTaxa imports only tables named ecotaxa*.tsv, such as ecotaxa_{out.stem}.tsv. Give "
            "that as out, or a folder for the table with its images.",
        )
        require(
            self.split is None or 0 < self.split < 1,
            f"split is the share for validation, such as 0.2, and cannot be {self.split}.",
        )
        require(
            kind != "model" or find_spec("onnxscript"),
            'format=model needs the extra "onnx": pip install ".[onnx]"',
        )
        is_folder = not self.is_one_file and not out.is_symlink() and out.is_dir()
        is_empty = is_folder and not any(out.iterdir())
        require(is_empty or not os.path.lexists(out), f"{out} exists. Choose another out.")
        require(not run_that_owns(out), f"{out} belongs to a run. Choose another out.")
        check_writable(out.parent, "out")


def export_dataset(workspace: Workspace, request: Request) -> None:
    """Write a table, or the images with their labels. The `request` has passed its check."""
    out = request.out
    labels = workspace.current_labels()
    files = workspace.files
    if request.format == "counts":
        write_columns(out, _counts(workspace, request))
        log.info("Wrote the counts to %s", out)
        return
    if request.format == "csv":
        rows = np.flatnonzero(request.guessed | (labels.answer >= 0))
        _, changed, _ = _look_at_files(files, rows)
        kept = np.setdiff1d(rows, changed).tolist()
        columns = dataset_columns(labels, kept)
        if request.since:
            then = {"label_then": _labels_then(workspace, request.since, kept)}
            columns = renamed_beside(then, columns) | then
        write_columns(out, columns)
        log.info("Wrote %s to %s", counted(len(kept), "image"), out)
        return
    items = items_for(labels, files, request.guessed, request.skip_missing)
    if request.format == "label_studio":
        _write_tasks(out, items)
    elif request.format == "fiftyone":
        write_whole(out, lambda draft: layouts.write_fiftyone(draft, items, request.links))
    else:
        _write_folders(labels, items, request)
    log.info("Wrote %s to %s", counted(len(items), "image"), out)


def items_for(
    labels: Labels, files: ImageFiles, guessed: bool, skip_missing: bool
) -> list[layouts.Item]:
    rows = np.flatnonzero(guessed | (labels.answer >= 0))
    items = _items(labels, files, rows, names=labels.names, skip_missing=skip_missing)
    require(items, "There is no image to export.")
    return items


def _counts(workspace: Workspace, request: Request) -> Columns:
    from byop_lightning.project.export.counts import Query, count_table

    if request.by is None:
        return counts_columns(workspace.labels)
    query = Query(**{each.name: getattr(request, each.name) for each in fields(Query)})
    return count_table(workspace, query).for_csv()


def _labels_then(workspace: Workspace, snapshot: str, rows: list[int]) -> list[str]:
    """Return each row's label in a `snapshot`, or an empty string if the image came later."""
    labels = workspace.labels
    then = workspace.at_snapshot(snapshot).labels
    before = dict(zip(then.catalog.numbers.tolist(), then.class_ids.tolist(), strict=True))
    class_ids = [before.get(number, -1) for number in labels.catalog.numbers[rows].tolist()]
    is_changed = [
        class_id >= 0 and labels.state.home(class_id) != now
        for class_id, now in zip(class_ids, labels.class_ids[rows], strict=True)
    ]
    log.info(
        "Since %s, %s changed class, and %s came.",
        snapshot,
        counted(sum(is_changed), "image"),
        f"{class_ids.count(-1):,}",
    )
    return [then.names.get(class_id, "") for class_id in class_ids]


def _write_folders(labels: Labels, items: list[layouts.Item], request: Request) -> None:
    """Write a folder for each label, and beside them a manifest if the images have columns."""
    files: list[str] = []

    def write(draft: Path) -> None:
        paths = layouts.write_folders(draft, items, request.links)
        files.extend(path.relative_to(draft).as_posix() for path in paths)

    has_columns = labels.catalog.columns.cells.keys() - {FOLDER}
    require(
        not (has_columns and os.path.lexists(request.manifest)),
        f"{request.manifest} is in the way. Choose another out.",
    )
    write_whole(request.out, write)
    if has_columns:
        rows = [item.row for item in items]
        write_columns(request.manifest, manifest_columns(labels, rows, {"exported_as": files}))
        log.info("Your columns are in %s", request.manifest)


def export_clusters(labels: Labels, files: ImageFiles, run: Path, *, links: bool) -> None:
    """Export the pool as folders, in place of any earlier such export in the folder `run`."""
    names = {
        class_id: name if labels.state.is_cluster(class_id) else known_folder(name)
        for class_id, name in labels.names.items()
    }
    items = _items(labels, files, labels.catalog.pool, names=names, skip_missing=False)
    write_whole(
        run / EXPORT,
        lambda draft: layouts.write_folders(draft, items, links),
        make_room=lambda _: retire_export(run),
    )
    Ledger(run).add(EXPORT)
    log.info("Folders of the clusters: %s", run / EXPORT)


def _items(
    labels: Labels,
    files: ImageFiles,
    rows: np.ndarray,
    *,
    names: dict[int, str],
    skip_missing: bool,
) -> list[layouts.Item]:
    """List the images of `rows` that have a class, and whose file is the one that was labelled."""
    is_junk = labels.class_ids[rows] == JUNK
    sources, _, missing = _look_at_files(files, rows[~is_junk])
    if missing:
        first = labels.catalog.ids[missing[0]]
        problem = f"{len(missing):,} of the images have no file, such as {first}."
        require(
            skip_missing,
            f"This export needs the image files. {problem} If they have moved, find them with "
            "images=DIR. skip_missing=true leaves them out, and format=csv needs no file.",
        )
        log.warning("%s They are left out.", problem)
    if is_junk.any():
        log.info("Left out %s of junk.", counted(int(is_junk.sum()), "image"))
    columns = labels.catalog.columns
    values = {name: columns.values(name) for name in columns.cells}

    def own_cells(row: int) -> dict[str, Any]:
        cells = {name: column[row] for name, column in values.items() if column[row] is not None}
        return {
            name: columns.cells[name][row] if isinstance(value, datetime) else value
            for name, value in cells.items()
        }

    return [
        layouts.Item(
            row=row,
            own=own_cells(row),
            id=labels.catalog.ids[row],
            image=source,
            label=names[labels.class_ids[row]],
            source=str(labels.sources[row]),
            confidence=round(float(labels.confidence[row]), 4),
            ranges=files.ranges,
        )
        for row, source in sources.items()
    ]


def _look_at_files(
    files: ImageFiles, rows: np.ndarray
) -> tuple[dict[int, ImageSource], list[int], list[int]]:
    """Return the images of `rows`, then the rows whose file has changed, and those without one."""
    sources = {}
    changed = []
    missing = []
    for row in tracked(rows.tolist(), "Reading", len(rows), "image"):
        try:
            sources[row] = files.source(row)
        except ChangedImage:
            changed.append(row)
        except UnreadableImage:
            missing.append(row)
    for row in changed[:MAX_NAMED]:
        log.warning(
            "Left out %s: the file has changed since it was labelled.", files.catalog.ids[row]
        )
    if len(changed) > MAX_NAMED:
        log.warning("So were %s more.", f"{len(changed) - MAX_NAMED:,}")
    return sources, changed, missing


def _remove_if_empty(out: Path) -> None:
    if out.is_dir():
        out.rmdir()  # Windows renames onto nothing.


def write_whole(
    out: Path, write: Callable[[Path], object], make_room: Callable[[Path], None] = _remove_if_empty
) -> None:
    """Write a folder that appears as `out` only once it is whole."""
    with drafting(out) as draft:
        write(draft)
        make_room(out)
        draft.rename(out)


def _write_tasks(out: Path, items: list[layouts.Item]) -> None:
    config = out.with_name(f"{out.stem}-config.xml")
    storage = layouts.shared_folder(items)
    copies = out.with_name(f"{out.stem}-images")
    for path in [config] if storage else [config, copies]:
        require(not os.path.lexists(path), f"{path} is in the way. Choose another out.")
    files = [Path(str(item.image)) for item in items] if storage else []
    if storage is None:
        storage = copies

        def write(draft: Path) -> None:
            files.extend(copies / path.name for path in layouts.write_for_browsers(draft, items))

        write_whole(copies, write)
        log.info("A browser cannot show some images where they are, so all are in %s", copies)
    layouts.write_labeling_config(config, items)
    layouts.write_tasks(out, items, files, root=storage.parent)
    log.info(
        "To open it in Label Studio:\n"
        "1. Start that with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s\n"
        "2. Make a project with the labelling config in %s\n"
        "3. Under Settings, Cloud Storage, add a source storage of local files. Do not sync it. "
        "Its path is %s\n"
        "4. Import %s",
        shlex.quote(str(storage.parent)),
        config,
        storage,
        out,
    )


def check_links_work(run: Path) -> None:
    """Refuse a folder that cannot hold links, as on Windows outside developer mode."""
    probe = draft_of(run / EXPORT)
    try:
        probe.symlink_to("config.yaml")
    except OSError as error:
        raise InputError(
            f"Cannot make links in {run}: {error.strerror}. Use export=copies."
        ) from error
    probe.unlink()


def retire_export(run: Path) -> None:
    """Delete the export in the folder `run`, or set it aside if someone may have worked on it."""
    export = run / EXPORT
    if not os.path.lexists(export):
        return
    if Ledger(run).is_unchanged(EXPORT):
        shutil.rmtree(export.rename(draft_of(export)))
        return
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    places = (run / f"{EXPORT}-edited{ending}" for ending in endings)
    kept = export.rename(next(place for place in places if not os.path.lexists(place)))
    log.warning("The earlier export may hold your changes, so it is kept as %s", kept)
