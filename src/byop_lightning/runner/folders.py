"""The folder of a job: its name, what it must not replace, and clearing it for a new run."""

import csv
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from byop_lightning.config.instantiating import packages_in
from byop_lightning.config.overrides import PATH_KEYS, is_for_hydra
from byop_lightning.config.settings import HOUSEKEEPING, Config, config_hash, flatten
from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import CLUSTER_LABEL
from byop_lightning.utils.ownership import (
    EXPORT,
    PROJECT,
    RESULT_FILES,
    REVIEW,
    REVIEW_TABLES,
    RUN_NAMES,
    Ledger,
)


def check_spares_files_of_user(folder: RunFolder, config: Config) -> None:
    """Refuse a folder where a run would replace the user's files, or lie among their images."""
    remedy = "Choose another hydra.run.dir."
    if folder.is_ours:
        replaced = {(folder.path / name).resolve() for name in (".", *RUN_NAMES)}
        for key in ("pretrained", "previous", "data.file", "data.labels", "data.truth"):
            value = flatten(config).get(key)
            require(
                not value or Path(value).resolve() not in replaced,
                f"{key} names a part of the run that this one would replace. {remedy}",
            )
        return
    for path in (folder.path / name for name in RUN_NAMES):
        require(not os.path.lexists(path), f"{path} is in the way, and no run made it. {remedy}")
    for key in ("labeled", "unlabeled", "folder"):
        images = config["data"].get(key)
        if images and folder.path.is_dir() and _lies_in(folder.path, Path(images)):
            from byop_lightning.io.walking import find_images  # It imports NumPy and Pillow.

            require(
                not find_images(folder.path), f"{folder.path} holds images of data.{key}. {remedy}"
            )


def check_spares_images(folder: RunFolder, images: Iterable[object]) -> None:
    """Refuse to read images from this folder's export, which is about to be replaced."""
    export = folder.path / EXPORT
    if export.exists():
        files = [each for each in images if isinstance(each, Path)]
        places = {each.parent for each in files} | {each for each in files if each.is_symlink()}
        require(
            not any(_lies_in(place, export) for place in places),
            f"This run reads images from {export}, which it would replace. Move that folder, "
            "or choose another hydra.run.dir.",
        )


def check_spares_other_run(folder: RunFolder, config: Config) -> None:
    """Refuse to put `config` where it would destroy another run, unless it says so."""
    stored = folder.read_config() if folder.config_file.exists() else None
    remedy = "Choose another hydra.run.dir, or add overwrite=true."
    if folder.holds_review:
        from byop_lightning.project.workspace import Workspace

        require(
            not Workspace.open(folder, packages_in(config)).history.holds_work,
            f"{folder.path} holds a review, whose answers would be lost. Choose another "
            "hydra.run.dir, and name this one as previous=.",
        )
    if config["overwrite"]:
        return
    require(not folder.is_finished, f"{folder.path} holds a finished run. {remedy}")
    require(
        not (folder.checkpoint.exists() or folder.holds_review)
        or (stored and config_hash(stored) == config_hash(config)),
        f"{folder.path} holds an unfinished run with other settings. {remedy}",
    )


def clear_run(folder: RunFolder) -> None:
    """Delete a run without answers. A table that has changed, or that holds answers, stays."""
    from byop_lightning.project.export.dataset import retire_export

    for name in (*RESULT_FILES, REVIEW, "metrics-before-review.json"):
        (folder.path / name).unlink(missing_ok=True)
    shutil.rmtree(folder.path / PROJECT, ignore_errors=True)
    ledger = Ledger(folder.path)
    for table in (folder.path / name for name in REVIEW_TABLES):
        if table.is_file() and _shows_review(table):
            ledger.disown(table.name)
        elif table.is_file() and ledger.is_unchanged(table.name):
            table.unlink()
    ledger.forget(*RESULT_FILES)
    retire_export(folder.path)


def _shows_review(table: Path) -> bool:
    """Whether a table has an answer or a cluster's name, of which it may be the last copy."""
    with table.open(encoding="utf-8", errors="replace", newline="") as file:
        return any(
            row.get("source") == "confirmed"
            or (row.get("cluster") and not CLUSTER_LABEL.match(row.get("label") or ""))
            for row in csv.DictReader(file)
        )


def _lies_in(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())


def folder_for(config: Config, overrides: Sequence[str], parent: Path) -> RunFolder:
    """The folder under `parent` for these settings: a readable name, then their hash."""
    ending = config_hash(config)
    existing = sorted(parent.glob(f"*-{ending}"))
    if existing:
        return RunFolder(existing[0])
    choices = config["choices"]
    words = [choices["experiment"], choices["data"].strip("_"), choices["recipe"]]
    if config["data"].get("ir"):
        words.append(f"ir{config['ir']:g}")
    words.append(f"mu{config['mu']:g}")
    named = {"experiment", "data", "recipe", "ir", "mu", "seed", *HOUSEKEEPING, *PATH_KEYS}
    for key, _, value in (each.lstrip("+").partition("=") for each in overrides):
        if key not in named and not key.startswith("logger.") and not is_for_hydra(key):
            words.append(f"{key.rpartition('.')[2]}_{value.rpartition('/')[2]}")
    name = re.sub(r"[^\w.-]+", "_", "-".join(words), flags=re.ASCII)[:100]
    return RunFolder(parent / f"{name}-seed{config['seed']}-{ending}")


def first_unfinished(folder: RunFolder) -> RunFolder:
    """`folder`, or the first of its numbered siblings that holds no finished run."""
    siblings = (RunFolder(Path(f"{folder.path}-{number}")) for number in itertools.count(2))
    return next(each for each in itertools.chain([folder], siblings) if not each.is_finished)
