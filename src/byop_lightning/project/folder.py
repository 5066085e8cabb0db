"""A run's folder: its files, and who may write to it."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from byop_lightning.migrations.configs import migrated
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import (
    DATABASE,
    PROJECT,
    RESULT_FILES,
    REVIEW,
    holds_run,
)
from byop_lightning.utils.storage import RUN_LOCK, RUN_MARKER, remove_drafts, write_text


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
    def holds_review(self) -> bool:
        """Whether the run has had a project, and actions have been taken on it."""
        if (self.path / DATABASE).exists():
            # Imported late, since the database needs NumPy.
            from byop_lightning.project.store.database import Database

            database = Database(self.path, is_saved=True)
            return bool(database.query("SELECT 1 FROM actions WHERE id > 1 LIMIT 1"))
        has_result = (self.path / PROJECT).exists() or self.checkpoint.exists()
        return has_result and (self.path / REVIEW).exists()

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

    def read_config(self) -> dict[str, Any]:
        require(self.config_file.is_file(), f"{self.path} holds no run: it has no config.yaml.")
        foreign = f"{self.config_file} is damaged, or is not a run's. Choose another folder."
        try:
            config = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(foreign) from error
        require(isinstance(config, dict) and {"choices", "stages"} <= config.keys(), foreign)
        return migrated(config)

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False))

    def check_finished(self) -> dict[str, Any]:
        """Refuse a folder that is not the whole folder of a finished run, and return its config."""
        require(
            self.config_file.is_file() or not self.checkpoint.is_file(),
            f"{self.path} holds only a checkpoint, which lacks the run's names and answers. Copy "
            "the run's whole folder.",
        )
        config = self.read_config()
        require(self.is_finished, f"This run has not finished. To go on: {self.resume_command}")
        return config

    @contextlib.contextmanager
    def locked(self, seconds: float = 0) -> Iterator[None]:
        """Hold the folder, after waiting up to `seconds` for another process.

        If a run's input proves bad before any work, the folder is left as it was found.
        """
        was_ours = self.is_ours
        created = [each for each in (self.path, *self.path.parents) if not each.exists()]
        lock = FileLock(self.path / RUN_LOCK, timeout=seconds)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another process is running in {self.path}. Wait for it or, if it was killed on "
                f"another machine, delete {RUN_LOCK} there."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another hydra.run.dir, "
                "or work on a copy."
            ) from error
        is_abandoned = False
        try:
            (self.path / RUN_MARKER).touch()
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
            with contextlib.suppress(OSError):  # Windows deletes it only once it is released.
                (self.path / RUN_LOCK).unlink()
            # Windows and NFS cannot remove a folder while a file in it is open.
            lock.release()
            with contextlib.suppress(OSError):
                if is_abandoned:
                    (self.path / RUN_MARKER).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()
