"""Benchmarks made of a user's class folders, or of a file of features with their classes."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.io.class_folders import split_folders
from byop_lightning.io.feature_files import FeatureFile, read_features
from byop_lightning.io.tables.columns import LABEL_NAMES, TableSettings
from byop_lightning.io.tables.joining import join_table
from byop_lightning.io.walking import existing_folder, find_classes
from byop_lightning.training.data.long_tail import LongTailDataModule
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

_TEST_WORDS = ("test", "val", "valid", "validation")


class ClassFoldersDataModule(LongTailDataModule):
    """A benchmark of any images that lie in a folder for each class.

    Args:
        folder: It holds the classes' folders, or `train` and a split such as `test` that do.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(self, folder: str | Path, **kwargs: Any) -> None:
        require(folder, "data=class_folders needs data.folder=DIR.")
        super().__init__(**kwargs)
        self.folder = existing_folder(folder, "data.folder")

    def load(self, split: str) -> tuple[list[Path], list[str]] | None:
        train, test = split_folders(self.folder)
        folder = train if split == "train" else test
        if folder is None:
            return None
        classes = find_classes(folder, self.passed_over)
        require(classes, f"{folder} needs a folder of images for each class. Check data.folder.")
        paths = [path for images in classes.values() for path in images]
        return paths, [name for name, images in classes.items() for _ in images]


class ClassFeaturesDataModule(LongTailDataModule):
    """A benchmark of any embeddings whose classes are known.

    Args:
        file: A `.npy`, `.npz` or Parquet file. If it has a column `split`, the rows with `test` or
            `val` in it are the test set.
        labels: A table of the classes, if `file` has no column such as `classes` or `label`.
        label_column: The column of classes, where its name is not a usual one.
        encoding: The encoding of a table that is text.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(
        self,
        file: str | Path,
        labels: str | Path | None = None,
        label_column: str | int | None = None,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        require(file, "data=class_features needs data.file=FILE, which is .npy, .npz or .parquet.")
        super().__init__(**kwargs)
        self.file = absolute(file)
        self.label_file = absolute(labels) if labels else None
        self.settings = TableSettings(label_column=label_column, encoding=encoding)

    def load(self, split: str) -> tuple[np.ndarray, np.ndarray] | None:
        source = self._source
        is_test = np.zeros(len(source.features), bool)
        place = source.table.find("split")
        if place is not None:
            is_test = np.isin([cell.casefold() for cell in source.table.column(place)], _TEST_WORDS)
        rows = is_test if split == "test" else ~is_test
        return (source.features[rows], self._classes[rows]) if rows.any() else None

    @cached_property
    def _source(self) -> FeatureFile:
        return read_features(self.file)

    @cached_property
    def _classes(self) -> np.ndarray:
        table = self._source.table
        if self.label_file:
            size = len(self._source.features)
            classes = join_table(self.label_file, table, size, self.settings).labels
        else:
            places = self.settings.columns("label_column", self.file, table.header)
            known = (*LABEL_NAMES, "y")
            places = places or [place for place, name in enumerate(table.names) if name in known]
            # A file may hold a few given labels beside the true classes.
            columns = [table.labels([place]) for place in places]
            fullest = min((column.count("") for column in columns), default=0)
            columns = [column for column in columns if column.count("") == fullest]
            require(
                all(column == columns[0] for column in columns),
                f"{self.file} has several columns of classes. Choose one with data.label_column.",
            )
            classes = columns[0] if columns else None
        self.settings.check_used()
        if not classes:
            raise InputError(
                f"{self.label_file or self.file} has no column of classes. Name it with "
                "data.label_column, or give a table as data.labels."
            )
        return np.array(classes, object)
