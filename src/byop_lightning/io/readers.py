"""The forms of a user's data: folders, a table, features, and images in memory.

Each reader checks its arguments when it is made, and `read` gives a `Listing` in which the labelled
images come first. The data modules of the same names document the arguments.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from byop_lightning.io.class_folders import classes_by_folder
from byop_lightning.io.containers import unpack_images, unpacking_folder
from byop_lightning.io.feature_files import read_features
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, is_image
from byop_lightning.io.images.keys import content_key
from byop_lightning.io.listing import Listing, check_groups, compiled, group_in_path, tell_groups
from byop_lightning.io.own_columns import OwnColumns, add_folders
from byop_lightning.io.tables.columns import NO_COLUMN, TableSettings
from byop_lightning.io.tables.entries import Entry, read_entries
from byop_lightning.io.tables.joining import check_distinct, describe_own, join_table
from byop_lightning.io.tables.locating import Finder
from byop_lightning.io.times import check_dates
from byop_lightning.io.walking import PassedOver, existing_folder, find_images
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import label_values
from byop_lightning.utils.storage import absolute
from byop_lightning.utils.text import printable

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Reader:
    """What all readers share.

    Attributes:
        cache_dir: Where images that lie within a table are unpacked.
        needs_pool: Whether there must be unlabelled images. A later batch may have none.
        is_for_predict: Whether the images alone are wanted, in their order and with no labels.
        group_column: The table's column of groups.
        group_pattern: A regular expression that finds an image's group in its path.
        date_format: The form of the table's dates, in the codes of `strftime`.
        earlier_date_format: That of the project's earlier tables, which this one need not fit.
    """

    cache_dir: str | Path | None = None
    needs_pool: bool = True
    is_for_predict: bool = False
    group_column: str | int | None = None
    group_pattern: str | None = None
    date_format: str | None = None
    earlier_date_format: str | None = None
    passed_over: PassedOver = field(default_factory=PassedOver, init=False)

    def read(self) -> Listing:
        """List the images, and say what was passed over."""
        require(
            self.group_column is None or self.group_pattern is None,
            "Give data.group_column or data.group_pattern, but not both.",
        )
        pattern = compiled(self.group_pattern)
        try:
            listing = self._list()
        finally:
            self.passed_over.tell()
        if self.is_for_predict:
            return listing
        listing = listing.labeled_first()
        listing.passed_over = self.passed_over
        if listing.columns.cells or self.date_format:
            listing.columns.date_format = self.earlier_date_format
            check_dates(listing.columns, self.date_format)
        hidden = unpacking_folder(self.cache_dir)
        add_folders(listing.columns, listing.images, roots=self._roots(), hidden=hidden)
        listing.labels = [printable(label) for label in listing.labels]
        listing.warn_of_odd_classes()
        if pattern:
            pairs = zip(listing.images, listing.ids, strict=True)
            paths = [image if isinstance(image, Path) else name for image, name in pairs]
            listing.groups = [group_in_path(path, pattern) for path in paths]
        if pattern or self.group_column:
            setting = "data.group_pattern" if pattern else "data.group_column"
            # A later batch may well be one group.
            if self.needs_pool:
                check_groups(listing, setting)
            tell_groups(listing, setting)
        return listing

    def _list(self) -> Listing:
        raise NotImplementedError

    def _roots(self) -> list[Path | None]:
        """Return the folders from which those of the images are named."""
        return []


@dataclass(kw_only=True)
class _FileReader(Reader):
    """A reader of files, which may be given tables. See `TableSettings` for those."""

    truth: str | Path | None = None
    images: str | Path | None = None
    path_column: str | int | None = None
    label_column: str | int | None = None
    encoding: str = "utf-8"
    not_labels: Collection[str] = ()

    def __post_init__(self) -> None:
        self.truth_file = absolute(self.truth) if self.truth else None
        self.image_folder = existing_folder(self.images, "data.images") if self.images else None
        self.settings = TableSettings(
            path_column=self.path_column,
            label_column=NO_COLUMN if self.is_for_predict else self.label_column,
            encoding=self.encoding,
            group_column=self.group_column,
            not_labels=self.not_labels,
            needs_pool=self.needs_pool,
        )

    def _listing_of(self, labels: dict[Path, str]) -> Listing:
        """List image files with their `labels`, and with the truth about the unlabelled ones."""
        truth: dict[Path, str] = {}
        if self.truth_file:
            pool = [path for path, label in labels.items() if not label]
            finder = Finder(self.image_folder or self.truth_file.parent, lambda: pool)
            entries = read_entries(self.truth_file, finder, self.settings, self.cache_dir)
            self.settings.check_used()
            truth = _truth_of(pool, entries.rows, self.truth_file)
        self.settings.check_used()
        _check_one_label_each([(path, label) for path, label in labels.items() if label])
        return Listing(
            ids=ids_of(list(labels)),
            images=list(labels),
            labels=list(labels.values()),
            truth=[truth.get(path, "") for path in labels],
        )


@dataclass(kw_only=True)
class FolderReader(_FileReader):
    """Reads a folder of unlabelled images, and one with a folder for each class."""

    unlabeled: str | Path | None = None
    labeled: str | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.unlabeled or not self.needs_pool, "data=folder needs data.unlabeled=DIR.")
        self.pool_folder = _folder_or_none(self.unlabeled, "data.unlabeled")
        self.labeled_folder = _folder_or_none(self.labeled, "data.labeled")

    def _roots(self) -> list[Path | None]:
        return [self.pool_folder, self.labeled_folder]

    def _list(self) -> Listing:
        labels: dict[Path, str] = {}
        outside_classes = []
        if self.labeled_folder:
            require(
                not (self.pool_folder and self.labeled_folder.samefile(self.pool_folder)),
                "data.labeled and data.unlabeled are the same folder. Give two, or omit "
                "data.labeled.",
            )
            images = find_images(self.labeled_folder, self.pool_folder, self.passed_over)
            labels = classes_by_folder(self.labeled_folder, images)
            require(
                labels,
                f"{self.labeled_folder} needs a folder of images for each class. Check "
                "data.labeled.",
            )
            outside_classes = [path for path in images if path not in labels]
        if self.pool_folder:
            pool = find_images(self.pool_folder, self.labeled_folder, self.passed_over)
            require(
                pool or (labels and not self.needs_pool),
                f"There are no images in {self.pool_folder}. Check the path.",
            )
            labels |= dict.fromkeys(pool, "")
        listing = self._listing_of(labels)
        for path in outside_classes:
            listing.skip(str(path), "it lies in no class's folder")
        return listing


@dataclass(kw_only=True)
class TableReader(_FileReader):
    """Reads the images that a table lists, and those of a folder beside them."""

    file: str | Path = ""
    unlabeled: str | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.file, "data=table needs data.file=FILE.csv.")
        self.pool_folder = _folder_or_none(self.unlabeled, "data.unlabeled")

    def _roots(self) -> list[Path | None]:
        return [self.pool_folder, self.image_folder or absolute(self.file).parent]

    def _list(self) -> Listing:
        file = absolute(self.file)
        root = self.image_folder or file.parent
        finder = Finder(root, lambda: find_images(root, is_strict=False))
        self.settings.lists_pool = self.pool_folder is None
        entries, columns = read_entries(file, finder, self.settings, self.cache_dir)
        self.settings.lists_pool = False  # A table of truth follows, which has no gaps.
        labels: dict[Path, str] = {}
        for entry in entries:
            earlier = labels.setdefault(entry.path, entry.label)
            if earlier != entry.label:
                raise InputError(
                    f"Line {entry.line} of {file} lists {entry.path} again, with the label "
                    f"{entry.label!r} and not {earlier!r}. Keep one of the two rows."
                )
        require(labels, f"{file} lists no images. Give it a row for each.")
        require(
            any(path.is_file() for path in labels),
            f"None of the files in {file} exists, such as {next(iter(labels))}. Paths are "
            "relative to the table, unless data.images names the folder that they start from. "
            "data.path_column chooses another column.",
        )
        if self.pool_folder:
            found = find_images(self.pool_folder, passed_over=self.passed_over)
            labels = dict.fromkeys(found, "") | labels
        require(
            not (self.needs_pool and all(labels.values())),
            f"{file} has no unlabelled images. List some with an empty label, or give their "
            "folder as data.unlabeled.",
        )
        names = {entry.path: entry.packed_name for entry in entries if entry.packed_name}
        order = list(labels) if names or self.is_for_predict else sorted(labels, key=str)
        listing = self._listing_of({path: labels[path] for path in order})
        groups = {entry.path: entry.group for entry in entries}
        listing.groups = [groups.get(path, "") for path in order]
        positions = {entry.path: position for position, entry in enumerate(entries)}
        listing.columns = columns.take([positions.get(path) for path in order])
        listing.ids = [names.get(path, name) for path, name in zip(order, listing.ids, strict=True)]
        return listing


@dataclass(kw_only=True)
class FeatureReader(_FileReader):
    """Reads embeddings, and the tables that describe their rows."""

    file: str | Path = ""
    labels: str | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.file, "data=features needs data.file=FILE, which is .npy, .npz or .parquet.")

    def _roots(self) -> list[Path | None]:
        return [self.image_folder or absolute(self.labels or self.file).parent]

    def _list(self) -> Listing:
        from byop_lightning.clustering.inputs import check_rows, check_width

        file = absolute(self.file)
        source = read_features(file)
        size = len(source.features)
        blank = [""] * size
        own = describe_own(source.table, self.settings)
        ids = own.ids
        labels = own.labels or blank
        groups = own.groups or blank
        columns = own.others if own.others.cells else OwnColumns(size=size)
        typed_paths = list(own.paths or blank)
        if self.is_for_predict:
            # Only the features are needed, so the rows' names may repeat, and name no file.
            ids = [name or str(row) for row, name in enumerate(ids or typed_paths)]
            check_rows(source.features, str(file), ids)
            return Listing(
                ids=ids, images=[None] * size, labels=blank, truth=blank, features=source.features
            )
        packed = unpack_images(file, self.cache_dir)
        folder = self.image_folder or file.parent
        files = [absolute(folder / path) if path else None for path in typed_paths]

        label_file = absolute(self.labels) if self.labels else None
        if label_file:
            table = join_table(label_file, source.table, size, self.settings)
            if table.labels and own.labels:
                log.info("The labels of %s replace those of %s.", label_file, file)
            if not (table.labels or own.labels or self.settings.has_no_labels):
                log.warning(
                    "%s has no column label, so no row is labelled. data.label_column names one.",
                    label_file,
                )
            labels = table.labels or labels
            groups = table.groups or groups
            columns.fill(range(size), table.others, replaces=True)
            if table.ids:
                ids = [theirs or ours for theirs, ours in zip(table.ids, ids or blank, strict=True)]
            folder = self.image_folder or label_file.parent
            for row, path in enumerate(table.paths or []):
                # A bare file name may have served only to find its row.
                if path and (files[row] is None or (folder / path).is_file()):
                    typed_paths[row] = path
                    files[row] = absolute(folder / path)

        images = list(packed.files) if packed else _existing(files)
        if ids is None and packed:
            ids = packed.names
        elif ids is None:
            ids = [str(image or typed) for image, typed in zip(images, typed_paths, strict=True)]
        ids = [printable(name or str(row)) for row, name in enumerate(ids)]
        check_distinct(ids, label_file or file)
        check_rows(source.features, str(file), ids)
        if self.needs_pool:
            check_width(source.features, str(file), most_narrow_rows=0)
        require(
            labels.count("") >= 2 or not self.needs_pool,
            f"Discovery needs at least 2 unlabelled rows, and {label_file or file} leaves "
            f"{labels.count('')}. Leave their labels empty, or give a data.labels that does.",
        )

        truth = blank
        if self.truth_file:
            known = join_table(self.truth_file, source.table, size, self.settings).labels or blank
            truth = ["" if label else name for label, name in zip(labels, known, strict=True)]
            require(any(truth), f"{self.truth_file} has a label for none of the unlabelled rows.")
            _tell_coverage(size - truth.count(""), labels.count(""))
        self.settings.check_used()
        return Listing(
            ids=ids,
            images=list(images),
            labels=labels,
            truth=truth,
            groups=groups,
            columns=columns,
            features=source.features,
        )


@dataclass(kw_only=True)
class ArrayReader(Reader):
    """Reads images that are in Python already."""

    unlabeled: Any = None
    labeled: Any = None
    labels: Sequence[Any] | None = None
    truth: Sequence[Any] | None = None

    def _list(self) -> Listing:
        pool = list(as_images(self.unlabeled, "unlabeled")[0])
        images: list[ImageSource] = []
        paired_labels = None
        if self.labeled is not None:
            given, paired_labels = as_images(self.labeled, "labeled")
            images = list(given)
        labels = _as_names(paired_labels if self.labels is None else self.labels)
        require(
            len(labels) == len(images),
            f"There are {len(images)} labelled images and {len(labels)} labels. Give one for each.",
        )
        truth = [""] * len(pool) if self.truth is None else _as_names(self.truth)
        require(len(truth) == len(pool), f"truth needs {len(pool)} entries, not {len(truth)}.")

        pairs = list(zip(images, labels, strict=True))
        known = [image for image, label in pairs if label]
        _check_one_label_each([(x, label) for x, label in pairs if label and isinstance(x, Path)])
        without_label = [image for image, label in pairs if not label]
        if without_label:
            log.info("%d labelled images have no label, and follow the others.", len(without_label))
        pool += without_label
        return Listing(
            ids=ids_of(known, prefix="labeled/") + ids_of(pool),
            images=[*known, *pool],
            labels=[*filter(None, labels), *[""] * len(pool)],
            truth=[""] * len(known) + truth + [""] * len(without_label),
        )


@dataclass(kw_only=True)
class MatrixReader(Reader):
    """Reads unlabelled embeddings that are in Python already."""

    features: Any

    def _list(self) -> Listing:
        from sklearn.utils import check_array

        from byop_lightning.clustering.inputs import check_rows, untensored

        try:
            features = check_array(
                untensored(self.features), dtype="float32", ensure_all_finite=False, copy=True
            )
        except ValueError as error:
            raise InputError(f"The features must be a matrix of numbers: {error}") from error
        check_rows(features, "the features")
        size = len(features)
        return Listing(
            ids=[str(row) for row in range(size)],
            images=[None] * size,
            labels=[""] * size,
            truth=[""] * size,
            features=features,
        )


def _folder_or_none(path: str | Path | None, key: str) -> Path | None:
    return existing_folder(path, key) if path else None


def _as_names(labels: Any) -> list[str]:
    """Turn labels into text, and each way of saying that there is none into an empty string."""
    if labels is None:
        return []
    values = label_values(labels if hasattr(labels, "__len__") else list(labels)).tolist()
    if None in values:  # pandas turns whole numbers into floats to hold a NaN.
        values = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values]
    return ["" if value is None else str(value) for value in values]


def _existing(files: list[Path | None]) -> list[Path | None]:
    """Put None in place of each file that does not exist."""
    missing = {file for file in files if file and not file.is_file()}
    if missing:
        log.warning(
            "%d of the %d images were not found, such as %s. The report names them in place of "
            "showing them. data.images sets the folder that paths start from.",
            len(missing),
            len(files) - files.count(None),
            min(missing),
        )
    return [None if file in missing else file for file in files]


def _truth_of(pool: Sequence[Path], entries: Sequence[Entry], file: Path) -> dict[Path, str]:
    """Return the labels that the `entries` of the table `file` give to images of the `pool`."""
    unlabeled = set(pool)
    truth: dict[Path, str] = {}
    for entry in entries:
        is_wanted = entry.label and entry.path in unlabeled
        if is_wanted and truth.setdefault(entry.path, entry.label) != entry.label:
            raise InputError(
                f"Line {entry.line} of {file} gives {entry.path} a second label. Keep one row."
            )
    require(
        truth,
        f"No row of {file} gives a label to one of the unlabelled images, such as "
        f"{next(iter(pool), 'none')}. Check its paths, or set data.path_column and "
        "data.label_column.",
    )
    _tell_coverage(len(truth), len(pool))
    others = [entry.line for entry in entries if entry.path not in unlabeled]
    if others:
        message = "%d rows of %s name no unlabelled image, such as line %d."
        log.info(message, len(others), file.name, others[0])
    return truth


def _tell_coverage(num_scored: int, num_unlabeled: int) -> None:
    if num_scored < num_unlabeled:
        log.info("The truth covers %d of the %d unlabelled images.", num_scored, num_unlabeled)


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
                with suppress(UnreadableImage):  # Embedding will name the unreadable file.
                    twin, other = seen.setdefault(content_key(path), (path, label))
                    if other != label and is_image(path):
                        raise InputError(
                            f"One image has two labels, {other} and {label}: {twin} and {path}. "
                            "Remove one of them."
                        )
