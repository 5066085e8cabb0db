"""The images of a project, with a column for each fact about them.

An image has three names. Users see its `id`. Its `key` is a hash of its content, to which answers
belong. Its `number` is never given to another image, so links and checks carry it. A row is only a
place in the arrays: after an undo, the next batch takes the same rows.

Axes: N images.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import normal_name

_LISTS = ("ids", "keys", "paths", "truth", "listed_groups", "saved_as")
_ARRAYS = ("numbers", "given", "batch")


@dataclass(kw_only=True)
class Catalog:
    """Later batches come after earlier ones. Change only a fresh `copy`.

    Attributes:
        numbers: They rise with the rows, [N].
        paths: Each image's file, as seen from the project's folder, or None if it has none.
        truth: Its true class, or an empty string. Only the scores read the truth.
        given: The class of the label that it came with, or -1, [N].
        batch: The number of its batch, from 1, [N].
        listed_groups: The burst or patient that it came with, or an empty string.
        saved_as: The hash of its file, if that was saved again with the same picture, as when its
            time was corrected. Otherwise an empty string.
        columns: The user's own columns, and the file's folder and time of capture.
    """

    numbers: np.ndarray
    ids: list[str]
    keys: list[str]
    paths: list[str | None]
    truth: list[str]
    given: np.ndarray
    batch: np.ndarray
    listed_groups: list[str]
    saved_as: list[str] = field(default_factory=list)
    columns: OwnColumns

    def __post_init__(self) -> None:
        self.saved_as = self.saved_as or [""] * len(self)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def pool(self) -> np.ndarray:
        """The rows that came without a label."""
        return np.flatnonzero(self.given < 0)

    @cached_property
    def groups(self) -> list[str]:
        """Each image's burst or patient: what its columns say now, or else what it came with."""
        pairs = zip(self.columns.groups(), self.listed_groups, strict=True)
        return [in_columns or listed for in_columns, listed in pairs]

    @cached_property
    def row_of_id(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self)), strict=True))

    @cached_property
    def row_of_key(self) -> dict[str, int]:
        """The last row with each content."""
        return dict(zip(self.keys, range(len(self)), strict=True))

    @cached_property
    def contents(self) -> np.ndarray:
        """A row that each image shares with its exact copies, [N]."""
        if len(self.row_of_key) == len(self):
            return np.arange(len(self))
        return np.fromiter(map(self.row_of_key.__getitem__, self.keys), int, count=len(self))

    def hashes_of(self, row: int) -> set[str]:
        """Return the hashes that a file with a row's image may have."""
        return {self.keys[row], self.saved_as[row]} - {""}

    def column_of(self, by_key: Mapping[str, int]) -> np.ndarray:
        """Give each row the value of its key, or -1, [N]."""
        values = np.full(len(self) + 1, -1)  # The last entry takes the keys that no row has.
        values[[self.row_of_key.get(key, -1) for key in by_key]] = list(by_key.values())
        return values[self.contents]

    def is_among(self, keys: Collection[str]) -> np.ndarray:
        """Mark the rows that have one of these `keys`, [N]."""
        return self.column_of(dict.fromkeys(keys, 1)) > 0

    def rows_of(self, numbers: Sequence[int]) -> list[int]:
        """Return the rows of the images with these `numbers`."""
        rows = np.searchsorted(self.numbers, numbers).clip(max=len(self) - 1)
        require(
            np.array_equal(self.numbers[rows], numbers),
            "That image is not in the project. The adding of its batch may have been undone.",
        )
        return rows.tolist()

    def search(self, text: str) -> np.ndarray:
        """Return the rows whose id holds `text`, in any letter case. File names match first."""

        def plain(name: str) -> str:
            return normal_name(name).casefold().replace("\\", "/")

        wanted = plain(text).strip()
        rows = np.flatnonzero([wanted in plain(name) for name in self.ids])
        file_names = [plain(self.ids[row]).rpartition("/")[2] for row in rows]
        ranks = [(wanted not in name) + (not name.startswith(wanted)) for name in file_names]
        return rows[np.argsort(ranks, kind="stable")]

    def copy(self) -> Self:
        lists: dict[str, Any] = {name: list(getattr(self, name)) for name in _LISTS}
        return replace(self, **lists, columns=self.columns.copy())

    def extend(self, other: Self) -> None:
        for name in _LISTS:
            getattr(self, name).extend(getattr(other, name))
        for name in _ARRAYS:
            setattr(self, name, np.concatenate([getattr(self, name), getattr(other, name)]))
        self.columns.extend(other.columns)

    def as_json(self) -> dict[str, Any]:
        """Lay out images whose numbers have no gaps."""
        return {name: getattr(self, name) for name in _LISTS} | {
            "given": self.given.tolist(),
            "batch": self.batch.tolist(),
            "columns": vars(self.columns),
        }

    @classmethod
    def of_json(cls, record: dict[str, Any], first_number: int) -> Self:
        return cls(
            **{name: record[name] for name in _LISTS if name in record},
            numbers=first_number + np.arange(len(record["ids"])),
            given=np.array(record["given"], int),
            batch=np.array(record["batch"], int),
            columns=OwnColumns(**record["columns"]),
        )


def seen_from(folder: Path, files: Iterable[str | Path | None]) -> list[str | None]:
    """Name `files` by the way to them from `folder`, which holds if both move together."""

    @cache
    def way_to(parent: str) -> str:
        with suppress(ValueError):  # On Windows, no way leads to another drive.
            parent = os.path.relpath(parent, folder)
        return Path(parent).as_posix()

    def path_of(file: str | Path) -> str:
        parent, name = os.path.split(file)
        return f"{way_to(parent)}/{name}"

    return [None if file is None else path_of(file) for file in files]
