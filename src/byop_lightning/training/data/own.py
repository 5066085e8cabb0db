"""Data modules for a user's own images: in folders, listed in a table, or in memory."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.inputs import is_unknown
from byop_lightning.io.class_folders import classes_by_folder
from byop_lightning.io.columns import TableSettings
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, content_key, is_image
from byop_lightning.io.locating import Finder
from byop_lightning.io.table import read_table
from byop_lightning.io.truth import truth_of
from byop_lightning.io.walking import existing_folder, find_images
from byop_lightning.training.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)
_WORDS_FOR_NO_LABEL = {"na", "n/a", "nan", "none", "null", "-1", "?", "unlabeled", "unlabelled"}


class _FileDataModule(DiscoveryDataModule):
    """What folders and tables share: the truth, and the settings for reading a table."""

    def __init__(
        self,
        truth: str | Path | None,
        images: str | Path | None,
        settings: TableSettings,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.truth_file = absolute(truth) if truth else None
        self.settings = settings
        self.image_folder = existing_folder(images, "data.images") if images else None

    def _catalog_of(self, labels: dict[Path, str], pool: list[Path]) -> Catalog:
        file = self.truth_file
        if file:
            finder = Finder(self.image_folder or file.parent, lambda: pool)
            entries = read_table(file, finder, self.settings)
        self.settings.check_used()
        hidden = truth_of(pool, entries, file) if file else [None] * len(pool)
        _check_one_label_each(list(labels.items()))
        return _catalog(list(labels), list(labels.values()), pool, hidden)


class FolderDataModule(_FileDataModule):
    """Images in folders. Either folder may lie inside the other.

    Args:
        unlabeled: Searched at any depth.
        labeled: Holds a folder for each known class, or splits such as `train` that do.
        truth: A table of labels for unlabelled images, by which the run is scored.
        images: For the truth, as in `TableDataModule`.
        path_column: Likewise.
        label_column: Likewise.
        encoding: Likewise.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(
        self,
        unlabeled: str | Path,
        labeled: str | Path | None = None,
        truth: str | Path | None = None,
        *,
        images: str | Path | None = None,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            truth, images, TableSettings(path_column, label_column, encoding), **kwargs
        )
        require(unlabeled, "data=folder needs data.unlabeled=DIR.")
        self.pool_folder = existing_folder(unlabeled, "data.unlabeled")
        self.labeled_folder = existing_folder(labeled, "data.labeled") if labeled else None

    def catalog(self) -> Catalog:
        labels = self._labels(self.labeled_folder) if self.labeled_folder else {}
        pool = find_images(self.pool_folder, self.labeled_folder, self.passed_over)
        require(pool, f"There are no images in {self.pool_folder}. Check data.unlabeled.")
        return self._catalog_of(labels, pool)

    def _labels(self, folder: Path) -> dict[Path, str]:
        require(
            not folder.samefile(self.pool_folder),
            "data.labeled and data.unlabeled are the same folder. Give two, or omit data.labeled.",
        )
        images = find_images(folder, self.pool_folder, self.passed_over)
        labels = classes_by_folder(folder, images)
        require(labels, f"{folder} needs a folder of images for each class. Check data.labeled.")
        for path in images:
            if path not in labels:
                self.skip(str(path), "it lies in no class's folder")
        return labels


class TableDataModule(_FileDataModule):
    """Images listed in a CSV, Excel or Parquet file.

    Args:
        file: Has a row for each image. An empty label marks an unlabelled one.
        truth: A second such table, by which the run is scored.
        unlabeled: A folder. Its images that the table does not list are unlabelled too.
        images: The folder that paths start from. By default, the table's own.
        path_column: A name, or a number from 1. By default, the column whose values name files.
            `"folder,file"` joins two columns into a path.
        label_column: A name or a number. `"ant,bee"` takes columns of 0 and 1 for classes.
        encoding: Of a text file.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(
        self,
        file: str | Path,
        truth: str | Path | None = None,
        *,
        unlabeled: str | Path | None = None,
        images: str | Path | None = None,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            truth, images, TableSettings(path_column, label_column, encoding), **kwargs
        )
        require(file, "data=table needs data.file=FILE.csv.")
        self.file = absolute(file)
        self.pool_folder = existing_folder(unlabeled, "data.unlabeled") if unlabeled else None

    def catalog(self) -> Catalog:
        labels = self._listed()
        if self.pool_folder:
            found = find_images(self.pool_folder, passed_over=self.passed_over)
            labels = dict.fromkeys(found, "") | labels
        for name in sorted(set(labels.values())):
            if name.casefold() in _WORDS_FOR_NO_LABEL:
                log.warning("%s counts as a class. If it means no label, empty those cells.", name)
        pool = sorted((path for path, label in labels.items() if not label), key=str)
        require(
            pool,
            f"{self.file} has no unlabelled images. List some with an empty label, or give their "
            "folder as data.unlabeled.",
        )
        labeled = {path: labels[path] for path in sorted(labels, key=str) if labels[path]}
        return self._catalog_of(labeled, pool)

    def _listed(self) -> dict[Path, str]:
        root = self.image_folder or self.file.parent
        labels = dict[Path, str]()
        finder = Finder(root, lambda: find_images(root, is_strict=False))
        for entry in read_table(self.file, finder, self.settings):
            earlier = labels.setdefault(entry.path, entry.label)
            if earlier != entry.label:
                raise InputError(
                    f"Line {entry.line} of {self.file} lists {entry.path} again, with the label "
                    f"{entry.label!r} and not {earlier!r}. Keep one of the two rows."
                )
        require(labels, f"{self.file} lists no images. Give it a row for each.")
        require(
            any(path.is_file() for path in labels),
            f"None of the files in {self.file} exists, such as {next(iter(labels))}. Paths are "
            "relative to the table, unless data.images names the folder that they start from. "
            "data.path_column chooses another column.",
        )
        return labels


class ArrayDataModule(DiscoveryDataModule):
    """Images in memory.

    Args:
        unlabeled: An array, a tensor, a list or a Dataset. Each item is an array or tensor with
            channels first, last or absent, a PIL image, or a path. Pixels are whole numbers up to
            255 or floats up to 1. An item may also be a pair, whose second part is ignored.
        labeled: The same. Here the second part of a pair is the label.
        labels: One for each of `labeled`, unless its items are pairs. An image with None, NaN or
            -1 is unlabelled, and follows those of `unlabeled`.
        truth: The class of each unlabelled image or None, by which the run is scored.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(
        self,
        unlabeled: Any,
        labeled: Any = None,
        labels: Sequence[Any] | None = None,
        truth: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.given = unlabeled, labeled, labels, truth

    def catalog(self) -> Catalog:
        unlabeled, labeled, labels, truth = self.given
        pool = as_images(unlabeled, "unlabeled")[0]
        known, paired = ([], []) if labeled is None else as_images(labeled, "labeled")
        names = _names(paired if labels is None else labels)
        require(
            len(names) == len(known),
            f"There are {len(known)} labelled images and {len(names)} labels. Give one for each.",
        )
        hidden = [None] * len(pool) if truth is None else _names(truth)
        require(len(hidden) == len(pool), f"truth needs {len(pool)} entries, not {len(hidden)}.")
        named = [(image, name) for image, name in zip(known, names, strict=True) if name]
        _check_one_label_each([(image, name) for image, name in named if isinstance(image, Path)])
        moved = [image for image, name in zip(known, names, strict=True) if not name]
        if moved:
            log.info("%d labelled images have no label, and follow the unlabelled.", len(moved))
        images = [image for image, _ in named]
        classes = [name for _, name in named]
        return _catalog(images, classes, [*pool, *moved], hidden + [None] * len(moved))


def _names(labels: Any) -> list[str | None]:
    """Turn labels into text, and each way of saying that there is none into None."""
    if labels is None:
        return []
    values = [each.item() if hasattr(each, "item") else each for each in labels]
    known = [None if is_unknown(value) else value for value in values]
    if None in known:  # pandas turns whole numbers into floats to hold a NaN.
        known = [int(x) if isinstance(x, float) and x.is_integer() else x for x in known]
    return [None if value is None else str(value) for value in known]


def _catalog(
    labeled: Sequence[ImageSource],
    labels: Sequence[str],
    pool: Sequence[ImageSource],
    hidden: Sequence[str | None],
) -> Catalog:
    base, novel, classes, truth = number_labels(labels, hidden)
    return Catalog(
        ImageSet(labeled, ids_of(labeled), classes),
        ImageSet(pool, ids_of(pool), truth),
        base,
        novel,
    )


def number_labels(
    labels: Sequence[str], hidden: Sequence[str | None]
) -> tuple[list[str], list[str], np.ndarray, np.ndarray]:
    """Return the names of the base and the novel classes, then `labels` and `hidden` as numbers."""
    base = sorted(set(labels))
    spellings: dict[str, str] = {}
    for name in base:
        other = spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold().strip("."), name
        )
        if other != name:
            log.warning("The labels %s and %s look alike, and count as two classes.", other, name)
    novel = sorted({name for name in hidden if name is not None} - set(base))
    numbers = {None: -1} | {name: number for number, name in enumerate(base + novel)}
    classes = np.array([numbers[name] for name in labels], int)
    truth = np.array([numbers[name] for name in hidden], int)
    return base, novel, classes, truth


def _check_one_label_each(labels: Sequence[tuple[Path, str]]) -> None:
    """Refuse one image, or its copies, under two labels. Only files of equal size are read."""
    by_size = defaultdict(list)
    for path, label in labels:
        if path.is_file():
            by_size[path.stat().st_size].append((path, label))
    for alike in by_size.values():
        if len({label for _, label in alike}) > 1:
            seen: dict[str, tuple[Path, str]] = {}
            for path, label in alike:
                with suppress(UnreadableImage):  # It is named later.
                    twin, other = seen.setdefault(content_key(path), (path, label))
                    if other != label and is_image(path):
                        raise InputError(
                            f"One image has two labels, {other} and {label}: {twin} and {path}. "
                            "Remove one of them."
                        )
