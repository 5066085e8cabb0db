"""Telling the files that we made from the user's, which we never replace or delete."""

import hashlib
import itertools
import json
import os
import re
import shutil
from binascii import hexlify
from pathlib import Path
from typing import Any

from byop_lightning.utils.storage import RUN_LOCK, RUN_MARKER, digest, drafting, rename, write_json

DIAGNOSIS_FILES = ("scores_by_head.csv", "scores_by_class.csv", "test_confusion.csv")
RESULT_FILES = (
    "metrics.json",
    "assignments.csv",
    "prior.csv",
    "history.csv",
    *DIAGNOSIS_FILES,
    "report.html",
    "skipped.csv",
    "environment.json",
    "wandb_id.txt",
    "checkpoints/last.ckpt",
)
EXPORT = "clusters"
EXPORTS = "exports"
"""The page's exports. They have their own folder, since any change clears the run's of drafts."""
PROJECT = "byop-project"
DATABASE = f"{PROJECT}/project.sqlite"
REVIEW = "review.sqlite"
"""Earlier releases kept their actions in this file."""
RUN_NAMES = ("config.yaml", *RESULT_FILES, EXPORT, PROJECT, REVIEW)
"""All that a run may replace in its folder."""
REVIEW_TABLES = ("dataset.csv", "counts.csv", "checks.csv")
LEDGER = ".byop-made.json"
# A file browser leaves these in any folder that it shows.
_BROWSER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def holds_run(folder: Path) -> bool:
    """Whether a run wrote to `folder`. A copy of one may have lost the hidden marker."""
    signs = (folder / RUN_MARKER, folder / "environment.json")
    return (folder / "config.yaml").is_file() and any(sign.exists() for sign in signs)


def is_run_output(name: str) -> bool:
    """Whether a run made the file or folder `name` that lies directly in its folder."""
    is_export = re.fullmatch(rf"{EXPORT}(-edited)?(-\d+)?", name)
    is_kept = re.fullmatch(r"\w+-(before-review|edited)(-\d+)?\.(csv|html|json)", name)
    return bool(is_export or is_kept) or name in (
        *RUN_NAMES,
        *REVIEW_TABLES,
        EXPORTS,
        "checkpoints",
        "lightning_logs",
        "wandb",
        RUN_LOCK,
        RUN_MARKER,
        LEDGER,
    )


def run_that_owns(path: Path) -> Path | None:
    """The run's folder, if `path` is one of its files or lies in its export."""
    real = path.parent.resolve() / path.name
    for folder in filter(holds_run, real.parents):
        # Many file systems ignore letter case.
        name = real.relative_to(folder).as_posix().lower()
        if name in (*RUN_NAMES, *REVIEW_TABLES, RUN_MARKER, LEDGER) or name.startswith(
            (f"{EXPORT}/", f"{PROJECT}/")
        ):
            return folder
    return None


class Ledger:
    """A record of what we wrote to `folder`, so that we can tell later whether it has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = folder / LEDGER

    def add(self, *names: str) -> None:
        marks = {name: _fingerprint(self.folder / name) for name in names}
        write_json(self.file, self._read() | marks)

    def replace(self, drafts: dict[str, Path]) -> list[str]:
        """Put each draft in place of the file of its name, and list those that were in use.

        Both versions count as ours in between, so a kill makes neither look like the user's.
        """
        marks = self._read()
        for name, draft in drafts.items():
            marks[name] = [_fingerprint(draft), _fingerprint(self.folder / name)]
        write_json(self.file, marks)
        in_use = []
        for name, draft in drafts.items():
            try:
                rename(draft, self.folder / name)
            except PermissionError:  # Windows refuses while a spreadsheet has the file open.
                in_use.append(name)
        return in_use

    def forget(self, *names: str) -> None:
        """Drop the record of files that have been deleted."""
        marks = self._read()
        if marks.keys() & set(names):
            write_json(self.file, {name: mark for name, mark in marks.items() if name not in names})

    def disown(self, name: str) -> None:
        """Treat the file `name` as the user's from now on."""
        write_json(self.file, self._read() | {name: None})

    def is_unchanged(self, name: str) -> bool:
        marks = self._read().get(name)
        mark = _fingerprint(self.folder / name)
        return mark is not None and mark in (marks if isinstance(marks, list) else [marks])

    def keep_copy(self, name: str) -> Path | None:
        """Copy the file `name` unless it is as we last wrote it, and return the copy's path."""
        path = self.folder / name
        if not os.path.lexists(path) or self.is_unchanged(name):
            return None
        reason = "edited" if name in self._read() else "before-review"
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        places = (path.with_stem(f"{path.stem}-{reason}{ending}") for ending in endings)
        mark = _fingerprint(path)
        kept = next(
            place
            for place in places
            if not os.path.lexists(place) or (mark and _fingerprint(place) == mark)
        )
        with drafting(kept) as draft:
            shutil.copy2(path, draft, follow_symlinks=False)
            rename(draft, kept)
        return kept

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}


def _fingerprint(path: Path) -> str | None:
    """Hash a file's content, or the names, sizes and times of everything in a folder."""
    if path.is_symlink() or not path.exists():
        return None
    if not path.is_dir():
        # This equals digest(content.hex()), which ledgers hold, and skips its slow JSON.
        return hashlib.sha256(b'"%b"' % hexlify(path.read_bytes())).hexdigest()[:32]
    entries = []
    for each in sorted(path.rglob("*")):
        if each.name not in _BROWSER_FILES:
            state = each.lstat()
            marks = [] if each.is_dir() else [state.st_size, state.st_mtime_ns]
            entries.append([each.relative_to(path).as_posix(), *marks])
    return digest(entries)
