"""`read_source`: a user's images in any form, for a run, for `add` and for `predict`."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

from byop_lightning.io import readers
from byop_lightning.io.containers import is_parquet
from byop_lightning.io.feature_files import holds_features
from byop_lightning.io.listing import Listing
from byop_lightning.io.tables.table import TABLE_SUFFIXES
from byop_lightning.utils.blocks import as_matrix
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

_READERS: dict[str, type[readers.Reader]] = {
    "folder": readers.FolderReader,
    "table": readers.TableReader,
    "features": readers.FeatureReader,
    "arrays": readers.ArrayReader,
    "matrix": readers.MatrixReader,
}


def read_source(kind: str, arguments: dict[str, Any], defaults: dict[str, Any]) -> Listing:
    """List a user's images.

    Args:
        kind: `folder`, `table`, `features`, `arrays` or `matrix`.
        arguments: What the user has given. One that this kind has no use for is refused.
        defaults: Further arguments, for the kinds that take them.
    """
    reader = _READERS[kind]
    names = {each.name for each in fields(reader)}
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given:
        require(name in names, f"{name} has no meaning for this kind of input. Leave it out.")
    if given.keys() & {"group_column", "group_pattern"}:
        defaults = defaults | {"group_column": None, "group_pattern": None}
    if defaults.get("group_column") and kind not in ("table", "features"):
        log.warning("These images have no column of groups, so each of them counts singly.")
        defaults = defaults | {"group_column": None}
    settings = {name: value for name, value in (defaults | given).items() if name in names}
    return reader(**settings).read()


def source_of(images: Any, labeled: Any = None, labels: Any = None) -> tuple[str, dict[str, Any]]:
    """Tell the kind of `images` by their look, and return it with the arguments of its reader."""
    path = absolute(images) if isinstance(images, str | Path) else None
    require(
        path is None or path.exists(), f"images must be a folder or a file, and {path} is neither."
    )
    labeling = {"labeled": labeled, "labels": labels}
    is_file = path is not None and (path.is_file() or is_parquet(path))
    if path and is_file and holds_features(path):
        require(labeled is None, "Features take their labels from a table. Give it as labels.")
        return "features", {"file": path, "labels": labels}
    if path and is_file and (path.suffix.lower() in TABLE_SUFFIXES or is_parquet(path)):
        require(labeled is None and labels is None, "A table of images holds its own labels.")
        return "table", {"file": path}
    if path and is_file:
        return "arrays", {"unlabeled": [path], **labeling}
    if (path or images is None) and labels is not None:
        require(labeled is None, "Give the labels as folders or as a table, but not as both.")
        return "table", {"file": labels, "unlabeled": path}
    if path or images is None:
        return "folder", {"unlabeled": path, "labeled": labeled}
    if getattr(as_matrix(images), "ndim", None) == 2:
        require(
            labeled is None and labels is None,
            "A matrix of features takes no labels. Save it as a file, or answer afterwards.",
        )
        return "matrix", {"features": as_matrix(images)}
    return "arrays", {"unlabeled": images, **labeling}
