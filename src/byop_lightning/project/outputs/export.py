"""Exporting a project's images with their labels, for other tools or as folders in the run."""

import itertools
import logging
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage
from byop_lightning.project.catalog import JUNK
from byop_lightning.project.files import ChangedImage, ImageFiles
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs import layouts
from byop_lightning.project.outputs.tables import dataset_columns, write_columns
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import EXPORT, Ledger, run_that_owns
from byop_lightning.utils.progress import tracked
from byop_lightning.utils.storage import check_writable, draft_of
from byop_lightning.utils.text import counted, known_folder

log = logging.getLogger(__name__)

FORMATS = ("folders", "csv", "fiftyone", "label_studio")
MOST_NAMED = 20


def check_out(out: Path, kind: str, links: bool) -> None:
    """Refuse an export that cannot be made, or that would replace anything."""
    require(kind in FORMATS, f"format must be {', '.join(FORMATS)}, not {kind}.")
    makes_folder = kind in ("folders", "fiftyone")
    require(makes_folder or not links, f"links=true has no meaning with format={kind}.")
    is_empty = makes_folder and not out.is_symlink() and out.is_dir() and not any(out.iterdir())
    require(is_empty or not os.path.lexists(out), f"{out} exists. Choose another out.")
    require(not run_that_owns(out), f"{out} belongs to a run. Choose another out.")
    check_writable(out.parent, "out")


def export_dataset(
    labels: Labels,
    files: ImageFiles,
    out: Path,
    *,
    kind: str,
    guessed: bool,
    links: bool,
    skip_missing: bool,
) -> None:
    """Write `out`, which has passed `check_out`. The arguments are those of `Project.export`."""
    rows = np.flatnonzero(guessed | (labels.answer >= 0))
    if kind == "csv":
        _, changed, _ = _look_at_files(files, rows)
        kept = np.setdiff1d(rows, changed).tolist()
        write_columns(out, dataset_columns(labels, kept))
        log.info("Wrote %s to %s", counted(len(kept), "image"), out)
        return
    items = _items(labels, files, rows, names=labels.names, skip_missing=skip_missing)
    require(items, "There is no image to export.")
    if kind == "label_studio":
        _write_tasks(out, items)
    else:
        write = layouts.write_folders if kind == "folders" else layouts.write_fiftyone
        _write_whole(out, lambda draft: write(draft, items, links), make_room=_remove_if_empty)
    log.info("Wrote %s to %s", counted(len(items), "image"), out)


def export_clusters(labels: Labels, files: ImageFiles, run: Path, *, links: bool) -> None:
    """Export the pool as folders, in place of any earlier such export in the folder `run`."""
    names = {
        group: name if labels.state.is_cluster(group) else known_folder(name)
        for group, name in labels.names.items()
    }
    items = _items(labels, files, labels.catalog.pool, names=names, skip_missing=False)
    _write_whole(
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
    is_junk = labels.group[rows] == JUNK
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
    return [
        layouts.Item(
            id=labels.catalog.ids[row],
            image=source,
            label=names[labels.group[row]],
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
    for row in changed[:MOST_NAMED]:
        log.warning(
            "Left out %s: the file has changed since it was labelled.", files.catalog.ids[row]
        )
    if len(changed) > MOST_NAMED:
        log.warning("So were %s more.", f"{len(changed) - MOST_NAMED:,}")
    return sources, changed, missing


def _write_whole(
    out: Path, write: Callable[[Path], None], make_room: Callable[[Path], None]
) -> None:
    """Write a folder that appears as `out` only once it is whole."""
    draft = draft_of(out)
    try:
        write(draft)
        make_room(out)
        draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_if_empty(out: Path) -> None:
    if out.is_dir():
        out.rmdir()  # Windows renames onto nothing.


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

        _write_whole(copies, write, make_room=lambda _: None)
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
