"""The data module for embeddings that the user already has."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from byop_lightning.io.columns import TableSettings
from byop_lightning.io.feature_files import (
    Columns,
    check_distinct,
    ids_in,
    read_features,
)
from byop_lightning.io.matching import lined_up
from byop_lightning.io.walking import existing_folder
from byop_lightning.training.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.training.data.own import number_labels
from byop_lightning.utils.blocks import rows_of
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)


class FeatureDataModule(DiscoveryDataModule):
    """Embeddings in a file, with a row for each image.

    Args:
        file: A `.npy`, `.npz` or Parquet file.
        labels: A table with any of the columns `id`, `label` and `path`.
        truth: A second such table, by which the run is scored.
        images: The folder that paths start from. By default, that of the file that holds them.
        path_column: Of the tables, where its name is not a usual one.
        label_column: Likewise.
        encoding: Of a table that is text.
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
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(file, "data=features needs data.file=FILE, which is .npy, .npz or .parquet.")
        self.file = absolute(file)
        self.label_file, self.truth_file = (absolute(x) if x else None for x in (labels, truth))
        self.image_folder = existing_folder(images, "data.images") if images else None
        self.settings = TableSettings(path_column, label_column, encoding)

    def catalog(self) -> Catalog:
        source = read_features(self.file)
        size = len(source.features)
        columns = source.columns
        folder = self.file.parent
        if self.label_file:
            table = lined_up(self.label_file, columns, size, self.settings)
            if "label" in table and "label" in columns:
                log.info("The labels of %s replace those of %s.", self.label_file, self.file)
            if "label" not in table | columns:
                log.warning(
                    "%s has no column label, so no row is labelled. data.label_column names one.",
                    self.label_file,
                )
            if "path" in table:
                folder = self.label_file.parent
            columns = columns | table
        paths = self._paths(columns.get("path", [""] * size), self.image_folder or folder)
        given_ids = ids_in(columns) or [""] * size
        if "id" not in columns:
            given_ids = [str(path or typed) for path, typed in zip(paths, given_ids, strict=True)]
        ids = [name or str(row) for row, name in enumerate(given_ids)]
        check_distinct(ids, self.label_file or self.file)

        labels = columns.get("label", [""] * size)
        known = [row for row in range(size) if labels[row]]
        pool = [row for row in range(size) if not labels[row]]
        require(
            len(pool) >= 2,
            f"Discovery needs at least 2 unlabelled rows, and {self.label_file or self.file} "
            f"leaves {len(pool)}. Leave their labels empty, or give a data.labels that does.",
        )
        truth = self._truth(columns, size, pool)
        self.settings.check_used()
        base, novel, classes, hidden = number_labels([labels[row] for row in known], truth)

        def take(rows: list[int], numbers: np.ndarray) -> ImageSet:
            images: list[Any] = [paths[row] for row in rows]
            return ImageSet(
                images, [ids[row] for row in rows], numbers, rows_of(source.features, rows)
            )

        return Catalog(take(known, classes), take(pool, hidden), base, novel)

    def _paths(self, typed: list[str], folder: Path) -> list[Path | None]:
        """Return each row's image file, or None if it has none."""
        paths = {row: absolute(folder / each) for row, each in enumerate(typed) if each}
        missing = {row for row, path in paths.items() if not path.is_file()}
        if missing:
            log.warning(
                "%d of the %d images were not found, such as %s. The report names them in place of "
                "showing them. data.images sets the folder that paths start from.",
                len(missing),
                len(paths),
                paths[min(missing)],
            )
        return [None if row in missing else paths.get(row) for row in range(len(typed))]

    def _truth(self, columns: Columns, size: int, pool: list[int]) -> list[str | None]:
        if not self.truth_file:
            return [None] * len(pool)
        labels = lined_up(self.truth_file, columns, size, self.settings).get("label", [""] * size)
        truth = [labels[row] or None for row in pool]
        require(any(truth), f"{self.truth_file} has a label for none of the unlabelled rows.")
        scored = len(truth) - truth.count(None)
        if scored < len(truth):
            log.info("The truth covers %d of the %d unlabelled rows.", scored, len(truth))
        return truth

    @property
    def input_width(self) -> int:
        features = self.listing.unlabeled.features
        assert features is not None
        return features.shape[1]

    def _encode(self, part: ImageSet) -> tuple[ImageSet, Tensor]:
        return part, torch.from_numpy(part.features)
