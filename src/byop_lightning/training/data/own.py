"""Data modules for a user's own data: in folders, in a table, in memory, or as features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.io.listing import Listing
from byop_lightning.io.readers import ArrayReader, FeatureReader, FolderReader, Reader, TableReader
from byop_lightning.training.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.utils.labels import JUNK_LABEL


class OwnDataModule(DiscoveryDataModule):
    """Trains on what a `reader` lists."""

    def __init__(self, reader: Reader, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reader = reader
        self.shares_pixel_range = not isinstance(reader, FeatureReader)

    def catalog(self) -> Catalog:
        listing = self.reader.read()
        self.listed = replace(listing, features=None)
        self.skipped |= listing.skipped
        self.passed_over = listing.passed_over
        pairs = zip(listing.ids, listing.labels, strict=True)
        self.junk_ids = {name for name, label in pairs if label == JUNK_LABEL}
        self.groups_by_id = dict(zip(listing.ids, listing.groups, strict=True))

        base_names = listing.class_names
        novel_names = sorted(set(listing.truth) - {"", JUNK_LABEL, *base_names})
        numbers = {name: number for number, name in enumerate(base_names + novel_names)}

        def image_set(part: Listing, classes: list[str]) -> ImageSet:
            images: list[Any] = part.images
            numbered = np.array([numbers.get(name, -1) for name in classes], int)
            return ImageSet(images, part.ids, numbered, part.features)

        labeled = listing.take(np.flatnonzero(listing.is_labeled))
        pool = listing.take(np.flatnonzero(~listing.is_labeled))
        return Catalog(
            labeled=image_set(labeled, labeled.labels),
            unlabeled=image_set(pool, pool.truth),
            base_names=base_names,
            novel_names=novel_names,
        )


class FolderDataModule(OwnDataModule):
    """Reads labelled and unlabelled images from two folders. Either may lie inside the other.

    Args:
        unlabeled: Searched at any depth.
        labeled: Holds a folder for each known class, or splits such as `train` that do.
        truth: A table of labels for unlabelled images, by which the run is scored.
        images: The folder that the truth's paths start from.
        path_column: The truth's column of paths.
        label_column: The truth's column of labels.
        group_pattern: A regular expression that finds an image's burst or patient in its path.
        encoding: The truth's encoding.
        cache_dir: Where images that lie within a Parquet file are unpacked.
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
        group_pattern: str | None = None,
        encoding: str = "utf-8",
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        reader = FolderReader(
            unlabeled=unlabeled,
            labeled=labeled,
            truth=truth,
            images=images,
            path_column=path_column,
            label_column=label_column,
            group_pattern=group_pattern,
            encoding=encoding,
            cache_dir=cache_dir,
        )
        super().__init__(reader, **kwargs)


class TableDataModule(OwnDataModule):
    """Reads the images that a CSV, Excel or Parquet file lists, with their labels.

    Args:
        file: Has a row for each image. An empty label marks an unlabelled one.
        truth: A second such table, by which the run is scored.
        unlabeled: A folder. Its images that the table does not list are unlabelled too.
        images: The folder that paths start from. By default, the table's own.
        path_column: A name, or a number from 1. By default, the column whose values name files.
            `"folder,file"` joins two columns into a path.
        label_column: A name or a number. `"ant,bee"` takes columns of 0 and 1 for classes.
        group_column: The column that names each image's burst or patient.
        group_pattern: A regular expression that finds that in the image's path.
        date_format: The form of the dates in your columns, such as `%d/%m/%Y`.
        encoding: The encoding of a text file.
        cache_dir: Where images that lie within a Parquet file are unpacked.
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
        group_column: str | int | None = None,
        group_pattern: str | None = None,
        date_format: str | None = None,
        encoding: str = "utf-8",
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        reader = TableReader(
            file=file,
            unlabeled=unlabeled,
            truth=truth,
            images=images,
            path_column=path_column,
            label_column=label_column,
            group_column=group_column,
            group_pattern=group_pattern,
            date_format=date_format,
            encoding=encoding,
            cache_dir=cache_dir,
        )
        super().__init__(reader, **kwargs)


class ArrayDataModule(OwnDataModule):
    """Serves labelled and unlabelled images that are already in memory.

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
        reader = ArrayReader(unlabeled=unlabeled, labeled=labeled, labels=labels, truth=truth)
        super().__init__(reader, **kwargs)


class FeatureDataModule(OwnDataModule):
    """Reads embeddings from a file that has a row for each image.

    Args:
        file: A `.npy`, `.npz` or Parquet file.
        labels: A table with any of the columns `id`, `label` and `path`.
        truth: A second such table, by which the run is scored.
        images: The folder that paths start from. By default, that of the file that holds them.
        path_column: The tables' column of paths, where its name is not a usual one.
        label_column: The tables' column of labels, where its name is not a usual one.
        group_column: The column that names each image's burst or patient.
        group_pattern: A regular expression that finds that in the image's path.
        date_format: The form of the dates in your columns, such as `%d/%m/%Y`.
        encoding: The encoding of a table that is text.
        cache_dir: Where images that lie within a Parquet file are unpacked.
        **kwargs: `batch_size` and `seed`.
    """

    def __init__(
        self,
        file: str | Path,
        labels: str | Path | None = None,
        truth: str | Path | None = None,
        images: str | Path | None = None,
        *,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        group_column: str | int | None = None,
        group_pattern: str | None = None,
        date_format: str | None = None,
        encoding: str = "utf-8",
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        reader = FeatureReader(
            file=file,
            labels=labels,
            truth=truth,
            images=images,
            path_column=path_column,
            label_column=label_column,
            group_column=group_column,
            group_pattern=group_pattern,
            date_format=date_format,
            encoding=encoding,
            cache_dir=cache_dir,
        )
        super().__init__(reader, **kwargs)
