"""A run's folder: its name, its files, and who may write to it."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from byop_lightning.config.overrides import PATH_KEYS, is_for_hydra
from byop_lightning.config.settings import HOUSEKEEPING, Config, config_hash, flatten
from byop_lightning.migrations.configs import migrated
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import (
    EXPORT,
    RESULT_FILES,
    REVIEW,
    REVIEW_TABLES,
    RUN_NAMES,
    Ledger,
    holds_run,
)
from byop_lightning.utils.storage import RUN_MARKER, remove_drafts, write_text


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.config_file = path / "config.yaml"

    @property
    def is_finished(self) -> bool:
        """Whether the run has written metrics.json, which is its last file."""
        return (self.path / "metrics.json").exists()

    @property
    def is_ours(self) -> bool:
        return holds_run(self.path)

    @property
    def resume_command(self) -> str:
        return f"python -m byop_lightning resume={shlex.quote(str(self.path))}"

    @property
    def review_hint(self) -> str:
        command = f"python -m byop_lightning.review run={shlex.quote(str(self.path))}"
        return f"To name and correct the classes: {command}"

    def read_config(self) -> Config:
        require(self.config_file.is_file(), f"{self.path} holds no run: it has no config.yaml.")
        foreign = f"{self.config_file} is damaged, or is not a run's. Choose another folder."
        try:
            config = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(foreign) from error
        require(isinstance(config, dict) and {"choices", "stages"} <= config.keys(), foreign)
        return migrated(config)

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False))

    def check_spares_files_of_user(self, config: Config) -> None:
        """Refuse a folder where a run would replace the user's files, or lie among their images."""
        remedy = "Choose another hydra.run.dir."
        if self.is_ours:
            replaced = {(self.path / name).resolve() for name in (".", *RUN_NAMES)}
            for key in ("pretrained", "previous", "data.file", "data.labels", "data.truth"):
                value = flatten(config).get(key)
                require(
                    not value or Path(value).resolve() not in replaced,
                    f"{key} names a part of the run that this one would replace. {remedy}",
                )
            return
        for path in (self.path / name for name in RUN_NAMES):
            require(
                not os.path.lexists(path), f"{path} is in the way, and no run made it. {remedy}"
            )
        for key in ("labeled", "unlabeled"):
            images = config["data"].get(key)
            if images and self.path.is_dir() and _lies_in(self.path, Path(images)):
                from byop_lightning.io.walking import find_images

                require(
                    not find_images(self.path), f"{self.path} holds images of data.{key}. {remedy}"
                )

    def check_spares_images(self, images: Iterable[object]) -> None:
        """Refuse to read images from this folder's export, which is about to be replaced."""
        export = self.path / EXPORT
        if export.exists():
            files = [each for each in images if isinstance(each, Path)]
            places = {each.parent for each in files} | {each for each in files if each.is_symlink()}
            require(
                not any(_lies_in(place, export) for place in places),
                f"This run reads images from {export}, which it would replace. Move that folder, "
                "or choose another hydra.run.dir.",
            )

    def check_spares_other_run(self, config: Config) -> None:
        """Refuse to put `config` where it would destroy another run, unless it says so."""
        stored = self.read_config() if self.config_file.exists() else None
        remedy = "Choose another hydra.run.dir, or add overwrite=true."
        review = self.path / REVIEW
        if review.exists():
            from byop_lightning.project.store import Store

            require(
                len(Store(review).actions()) == 1,
                f"{self.path} holds a review, whose answers would be lost. Choose another "
                "hydra.run.dir, and name this one as previous=.",
            )
        if config["overwrite"]:
            return
        require(not self.is_finished, f"{self.path} holds a finished run. {remedy}")
        require(
            not self.checkpoint.exists() or (stored and config_hash(stored) == config_hash(config)),
            f"{self.path} holds an unfinished run with other settings. {remedy}",
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. If the input proves bad before any work, it is left as it was found."""
        was_ours = self.is_ours
        created = [each for each in (self.path, *self.path.parents) if not each.exists()]
        lock = FileLock(self.path / RUN_MARKER, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another process is running in {self.path}. Wait for it.") from error
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another hydra.run.dir."
            ) from error
        is_abandoned = False
        try:
            remove_drafts(self.path)
            remove_drafts(self.checkpoint.parent)
            yield
        except InputError:
            has_begun = any((self.path / name).exists() for name in RESULT_FILES)
            is_abandoned = not (was_ours or has_begun)
            if is_abandoned:
                self.config_file.unlink(missing_ok=True)
            raise
        finally:
            # Windows and NFS cannot remove a folder while a file in it is open.
            lock.release()
            with contextlib.suppress(OSError):
                if is_abandoned:
                    (self.path / RUN_MARKER).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()
                else:
                    (self.path / RUN_MARKER).touch()  # Some systems delete a lock's file.

    def clear_results(self) -> None:
        for name in RESULT_FILES:
            (self.path / name).unlink(missing_ok=True)

    def clear_review(self) -> None:
        """Delete a review without answers, and its tables if they are as it wrote them."""
        ledger = Ledger(self.path)
        (self.path / REVIEW).unlink(missing_ok=True)
        for name in REVIEW_TABLES:
            if (self.path / name).exists() and ledger.is_unchanged(name):
                (self.path / name).unlink()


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
    if "ir" in config["data"]:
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
