"""A job's folder: its name, what it must not replace, and the record of what it ran on."""

import csv
import itertools
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import version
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
from byop_lightning.utils.ranks import world_size
from byop_lightning.utils.storage import digest, write_json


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
            # Imported late, since it needs NumPy and Pillow.
            from byop_lightning.io.walking import find_images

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
    """Refuse to put `config` where it would destroy another run, unless `overwrite` is set."""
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


def write_environment(folder: RunFolder, hardware: str, precision: str) -> None:
    environment = {
        "hardware": hardware,
        "ranks": world_size(),
        "precision": precision,
        "commit": source_commit(),
        "training_code": hash_training_code(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("byop-lightning", "torch", "lightning")},
    }
    write_json(folder.path / "environment.json", environment)


@cache
def hash_training_code() -> str:
    """Hash the code of this package that decides what training gives."""
    package = Path(__file__).parents[1]
    files = [
        x for name in ("byop", "training", "embedding") for x in package.glob(f"{name}/**/*.py")
    ]
    return digest([file.read_text(encoding="utf-8") for file in sorted(files)])[:8]


def has_other_training_code(folder: RunFolder) -> bool:
    """Whether the run in `folder` was trained by other code of this package than today's."""
    try:
        stored = json.loads((folder.path / "environment.json").read_bytes())
    except (OSError, ValueError):
        return True
    return stored.get("training_code") != hash_training_code()


def source_commit() -> str | None:
    """The commit of the checkout that this code runs from. A + marks changes to code or configs."""
    root = Path(__file__).parents[3]

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", root, *arguments], text=True).strip()

    if not (root / ".git").exists() or not (root / "src" / "byop_lightning").is_dir():
        return None
    try:
        is_changed = git("--no-optional-locks", "status", "--porcelain", "src", "conf")
        commit = git("rev-parse", "--short=10", "HEAD")
        return f"{commit}+" if is_changed else commit
    except (OSError, subprocess.CalledProcessError):
        return None
