"""A user's images, labels and groups in one plain form, whichever reader they came through."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.walking import PassedOver
from byop_lightning.utils.blocks import rows_of
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import JUNK_LABEL
from byop_lightning.utils.text import counted, normal_name

log = logging.getLogger(__name__)

_WORDS_FOR_NO_LABEL = {"na", "n/a", "nan", "none", "null", "?", "unlabeled", "unlabelled"}


@dataclass(kw_only=True)
class Listing:
    """A row for each image.

    Attributes:
        ids: What the tables call each image.
        images: Its file or its pixels, or None if there is only its feature.
        labels: Its class, or an empty string. `(junk)` says that it belongs to no class.
        truth: The class by which an unlabelled image is scored, or an empty string.
        groups: The burst, patient or visit that it belongs to, or an empty string.
        columns: What else the user's table and the files say about it.
        features: The embeddings, if the user gave them, [N, D].
        skipped: The reason for each file that is left out.
        passed_over: What lay among the images, and was not taken for one.
    """

    ids: list[str]
    images: list[ImageSource | None]
    labels: list[str]
    truth: list[str]
    groups: list[str] = field(default_factory=list)
    columns: OwnColumns = field(default_factory=lambda: OwnColumns(size=0))
    features: np.ndarray | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    passed_over: PassedOver = field(default_factory=PassedOver)

    def __post_init__(self) -> None:
        self.groups = self.groups or [""] * len(self.ids)
        if not self.columns.cells:
            self.columns = OwnColumns(size=len(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_labeled(self) -> np.ndarray:
        """Whether each image has a class, [N]."""
        return np.array([label not in ("", JUNK_LABEL) for label in self.labels], bool)

    @property
    def class_names(self) -> list[str]:
        """The classes that have a labelled image, sorted."""
        return sorted(set(self.labels) - {"", JUNK_LABEL})

    @property
    def class_numbers(self) -> np.ndarray:
        """Each image's place in `class_names`, or -1, [N]."""
        numbers = {name: number for number, name in enumerate(self.class_names)}
        return np.array([numbers.get(label, -1) for label in self.labels], int)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Return a listing of these rows."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            images=[self.images[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            truth=[self.truth[row] for row in rows],
            groups=[self.groups[row] for row in rows],
            columns=self.columns.take(rows),
            features=None if self.features is None else rows_of(self.features, rows),
        )

    def labeled_first(self) -> Self:
        return self.take(np.argsort(~self.is_labeled, kind="stable"))

    def skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        log.warning("Skipped %s: %s", name, reason)

    def warn_of_odd_classes(self) -> None:
        """Name the labels that were probably not meant as classes of their own."""
        spellings: dict[str, str] = {}
        for name in self.class_names:
            plain = unicodedata.normalize("NFKC", name).casefold().strip(".")
            other = spellings.setdefault(plain, name)
            if other != name:
                log.warning(
                    "The labels %s and %s look alike, and count as two classes.", other, name
                )
            if plain in _WORDS_FOR_NO_LABEL:
                log.warning("%s counts as a class. If it means no label, empty those cells.", name)


def compiled(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(normal_name(str(pattern)))
    except re.error as error:
        raise InputError(
            f"data.group_pattern={pattern} is no regular expression: {error}."
        ) from error


def group_in_path(path: Path | str, pattern: re.Pattern[str]) -> str:
    """Search an image's path for the `pattern`, and return its first group, or else its match.

    The path has forward slashes on any system. An image without a file goes by its id.
    """
    match = pattern.search(normal_name(path.as_posix() if isinstance(path, Path) else path))
    return (match[min(1, pattern.groups)] or "") if match else ""


def check_groups(listing: Listing, setting: str) -> None:
    """Refuse a `setting` that tells no images apart."""
    names = set(listing.groups) - {""}
    example = listing.images[0] if isinstance(listing.images[0], Path) else listing.ids[0]
    require(names, f"{setting} gives a group to none of the images, such as {example}. Check it.")
    require(
        len(set(listing.groups)) > 1,
        f"{setting} puts all images in the one group {min(names)}, such as {example}. Give what "
        "differs from group to group.",
    )


def tell_groups(listing: Listing, setting: str) -> None:
    names = set(listing.groups) - {""}
    num_alone = listing.groups.count("")
    alone = f" {counted(num_alone, 'image')} in none will count singly." if num_alone else ""
    first = f", such as {min(names)}" if names else ""
    log.info("%s gives %s%s.%s", setting, counted(len(names), "group"), first, alone)
