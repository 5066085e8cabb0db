"""Data modules for a user's own images: in folders, listed in a table, or in memory."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.data.table import locate, normal_name, read_table
from byop_lightning.data.truth import read_truth
from byop_lightning.data.walking import existing_folder, find_images
from byop_lightning.images.arrays import as_images, ids_of
from byop_lightning.images.decoding import ImageSource, content_key, is_image
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)


class FolderDataModule(DiscoveryDataModule):
    """Images in folders. Either folder may lie inside the other.

    Args:
        unlabeled: Searched at any depth.
        labeled: Holds a folder for each known class.
        truth: A table of `path` and `label` for unlabelled images, by which the run is scored.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(
        self,
        unlabeled: str | Path,
        labeled: str | Path | None = None,
        truth: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(unlabeled, "data=folder needs data.unlabeled=DIR.")
        self.pool_folder = existing_folder(unlabeled, "data.unlabeled")
        self.labeled_folder = existing_folder(labeled, "data.labeled") if labeled else None
        self.truth_file = absolute(truth) if truth else None

    def catalog(self) -> Catalog:
        labels = self._labels(self.labeled_folder) if self.labeled_folder else {}
        pool = find_images(self.pool_folder, self.labeled_folder, self.passed_over)
        require(pool, f"There are no images in {self.pool_folder}. Check data.unlabeled.")
        return _catalog_of_files(labels, pool, self.truth_file)

    def _labels(self, folder: Path) -> dict[Path, str]:
        require(
            not folder.samefile(self.pool_folder),
            "data.labeled and data.unlabeled are the same folder. Give two, or omit data.labeled.",
        )
        labels = {}
        for path in find_images(folder, self.pool_folder, self.passed_over):
            if path.parent == folder:
                self.skip(str(path), "it lies in no class's folder")
            else:
                labels[path] = normal_name(path.relative_to(folder).parts[0])
        require(labels, f"{folder} needs a folder of images for each class. Check data.labeled.")
        return labels


class TableDataModule(DiscoveryDataModule):
    """Images listed in a CSV file of `path` and `label`.

    Args:
        file: Paths are relative to it. An empty label marks an unlabelled image.
        truth: A second such table, by which the run is scored.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(self, file: str | Path, truth: str | Path | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(file, "data=table needs data.file=FILE.csv.")
        self.file, self.truth_file = absolute(file), absolute(truth) if truth else None

    def catalog(self) -> Catalog:
        labels: dict[Path, str] = {}
        for entry in read_table(self.file):
            path = locate(entry, self.file)
            earlier = labels.setdefault(path, entry.label)
            require(
                earlier == entry.label,
                f"Line {entry.line} of {self.file} lists {entry.path} again, with the label "
                f"{entry.label!r} and not {earlier!r}. Keep one of the two rows.",
            )
        require(labels, f"{self.file} lists no images.")
        require(
            any(path.exists() for path in labels),
            f"None of the files in {self.file} exists, such as {next(iter(labels))}. "
            "Paths are relative to the table.",
        )
        pool = sorted((path for path, label in labels.items() if not label), key=str)
        require(pool, f"{self.file} has no unlabelled images. Leave their labels empty.")
        labeled = {path: labels[path] for path in sorted(labels, key=str) if labels[path]}
        return _catalog_of_files(labeled, pool, self.truth_file)


class ArrayDataModule(DiscoveryDataModule):
    """Images in memory.

    Args:
        unlabeled: An array, a tensor, a list or a Dataset. Each item is an array or tensor with
            channels first, last or absent, a PIL image, or a path. Pixels are whole numbers up to
            255 or floats up to 1. An item may also be a pair, whose second part is ignored.
        labeled: The same. Here the second part of a pair is the label.
        labels: One for each of `labeled`, unless its items are pairs.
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
            len(names) == len(known) and None not in names,
            f"There are {len(known)} labelled images and {len(names) - names.count(None)} labels. "
            "Give one for each.",
        )
        hidden = [None] * len(pool) if truth is None else _names(truth)
        require(len(hidden) == len(pool), f"truth needs {len(pool)} entries, not {len(hidden)}.")
        return _catalog(known, list(map(str, names)), pool, hidden)


def _names(labels: Any) -> list[str | None]:
    """Turn labels into text. Those from an array or a tensor first lose their wrapping."""
    if labels is None:
        return []
    values = [each.item() if hasattr(each, "item") else each for each in labels]
    return [None if value is None else str(value) for value in values]


def _catalog_of_files(labels: dict[Path, str], pool: list[Path], truth: Path | None) -> Catalog:
    _check_one_label_each(labels)
    hidden = read_truth(truth, pool) if truth else [None] * len(pool)
    return _catalog(list(labels), list(labels.values()), pool, hidden)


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
    if len({name.casefold() for name in base}) < len(base):
        log.warning("Some labels differ only in letter case. They count as different classes.")
    novel = sorted({name for name in hidden if name is not None} - set(base))
    numbers = {None: -1} | {name: number for number, name in enumerate(base + novel)}
    classes, truth = (np.array([numbers[name] for name in each], int) for each in (labels, hidden))
    return base, novel, classes, truth


def _check_one_label_each(labels: dict[Path, str]) -> None:
    """Refuse copies of one image under two labels. Only files of equal size are read."""
    by_size = defaultdict(list)
    for path in filter(Path.is_file, labels):
        by_size[path.stat().st_size].append(path)
    for paths in by_size.values():
        if len({labels[path] for path in paths}) > 1:
            seen: dict[str, Path] = {}
            for path in filter(is_image, paths):
                if labels[twin := seen.setdefault(content_key(path), path)] != labels[path]:
                    raise InputError(
                        f"One image has two labels, {labels[twin]} and {labels[path]}: "
                        f"{twin} and {path}. Remove one of them."
                    )
