"""Writing files whole, and naming things by their content."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from byop_lightning.utils.errors import InputError

DEFAULT_CACHE = "~/.cache/byop_lightning"
RUN_MARKER = ".byop-run.lock"
"""This file tells a run's folder from the user's images. Earlier releases also locked it."""
RUN_LOCK = ".byop-lock"
"""This file exists only while it is held, since without `flock` its being there is the lock."""
_DRAFT = ".byop-draft-"


def cache_root(chosen: str | Path | None = None) -> Path:
    """The folder for downloads, decoded images, features and pretrained weights."""
    return Path(chosen or os.environ.get("BYOP_CACHE", DEFAULT_CACHE)).expanduser()


def absolute(path: str | Path) -> Path:
    """Expand ~, which a shell leaves alone after `key=`. Links stay as they were typed."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def check_writable(folder: Path, key: str) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another {key}."
        ) from error


def draft_of(path: Path) -> Path:
    """Make a hidden name beside `path`, since a rename is atomic only within one file system."""
    return path.with_name(f"{_DRAFT}{uuid.uuid4().hex[:8]}{path.suffix}")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a hidden name for a file or a folder beside `path`, and delete what is left there.

    A lock beside the draft shows that its writer is still alive.
    """
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    with FileLock(_lock_of(draft)):
        try:
            yield draft
        finally:
            _remove_draft(draft)


def remove_drafts(folder: Path) -> None:
    """Delete what a killed process was writing in `folder`."""
    from filelock import FileLock

    for draft in folder.glob(f"{_DRAFT}{'[0-9a-f]' * 8}*"):
        with suppress(OSError), FileLock(_lock_of(draft), timeout=0):  # A timeout is an OSError.
            _remove_draft(draft)


def _lock_of(draft: Path) -> Path:
    return draft.with_name(f"{draft.name[: len(_DRAFT) + 8]}.writing")


def _remove_draft(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft, ignore_errors=True)
    for file in (draft, _lock_of(draft)):
        with suppress(OSError):  # Windows deletes a lock only once it is released.
            file.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only once it is whole."""
    try:
        with drafting(path) as draft:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            rename(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def rename(draft: Path, path: Path) -> None:
    """Put `draft` in place. On Windows, a virus scanner holds a new file for a moment."""
    for pause in (0.05, 0.2, 0.5):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


@contextmanager
def waiting_for(lock_file: Path, work: str) -> Iterator[None]:
    """Hold a lock that another process may keep for long, and say so if it does."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=5)
    except Timeout:
        logging.getLogger(__name__).info("Waiting for another process to finish %s.", work)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def digest(*parts: Any) -> str:
    """Hash arrays and JSON-like values into 32 hexadecimal digits."""
    state = hashlib.sha256()
    for part in parts:
        if hasattr(part, "dtype"):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(part.ravel().view("uint8"))
        else:
            state.update(json.dumps(part, sort_keys=True, default=str).encode())
    return state.hexdigest()[:32]
