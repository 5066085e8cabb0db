"""Telling which columns of a table hold the paths and the labels."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from byop_lightning.io.images.formats import has_image_suffix
from byop_lightning.io.tables.locating import Finder, Match
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.labels import is_missing

PATH_NAMES = ("path", "file", "filename", "filepath", "image", "stem", "id")
LABEL_NAMES = (
    "label",
    "class",
    "labels",
    "classes",
    "class_name",
    "classname",
    "label_name",
    "category",
    "category_name",
    "choice",
    "object_annotation_category",
    "ground_truth",
    "annotation",
    "target",
    "species",
    "taxon",
    "scientific_name",
    "common_name",
    "breed",
    "tag",
    "tags",
)
KNOWN_NAMES = {
    *PATH_NAMES,
    *LABEL_NAMES,
    "file_name",
    "file_path",
    "image_id",
    "image_path",
    "img_file_name",
}
NO_COLUMN = "none"
COUNTER_NAMES = ("", "index", "unnamed:_0", "__index_level_0__")
_SPLIT_NAMES = ("split", "set", "subset", "fold", "is_valid", "usage")
_NUMBER = re.compile(r"[-+\d.,:/ ]*")
TICKS = {"1", "1.0", "true"}
BLANKS = {"", "0", "0.0", "false"}


def plain(name: str) -> str:
    """Spell a column's name one way: `File Name` is `file_name`."""
    return re.sub(r"[\s-]+", "_", name.strip("#*` ").casefold())


@dataclass
class TableSettings:
    """The user's settings for a run's tables. A column's setting applies wherever the column is.

    A column is given by its name, or by its number from 1. Commas join several.

    Attributes:
        not_labels: The names of columns that an earlier batch has shown to hold something else.
        lists_pool: Whether any unlabelled images are in the table too, as gaps in its labels.
        needs_pool: Whether there must be unlabelled images. A later batch may have none.
    """

    path_column: str | int | None = None
    label_column: str | int | None = None
    encoding: str = "utf-8"
    group_column: str | int | None = None
    not_labels: Collection[str] = ()
    lists_pool: bool = False
    needs_pool: bool = True
    _headers: dict[Path, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        given = (
            str(each) for each in (self.path_column, self.label_column, self.group_column) if each
        )
        names = {plain(name) for text in given for name in (text, *text.strip("[]").split(","))}
        return {name for name in names if not name.isdigit()}

    @property
    def has_no_labels(self) -> bool:
        return plain(str(self.label_column or "")) == NO_COLUMN

    def columns(self, key: str, file: Path, header: list[str]) -> list[int]:
        """Return the places of the columns that the setting `key` names, if `header` has them."""
        self._headers[file] = header
        text = str(getattr(self, key) or "")
        if not text:
            return []
        names = list(map(plain, header))
        places = {str(place + 1): [place] for place in range(len(header))}
        places |= {n: [place for place, each in enumerate(names) if each == n] for n in names if n}
        wanted = [plain(text)] if plain(text) in places else map(plain, text.strip("[]").split(","))
        found = [places.get(name, []) for name in wanted]
        if any(len(each) > 1 for each in found):
            raise unclear(file, header, f"has two columns {text}", f"data.{key}=NUMBER")
        return [each[0] for each in found] if all(found) else []

    def check_used(self) -> None:
        """Refuse a setting that fits none of the tables that were read."""
        tables = list(self._headers.items())
        for key in ("path_column", "label_column", "group_column"):
            value = getattr(self, key)
            if key == "label_column" and self.has_no_labels:
                continue
            if value and not any(self.columns(key, *x) for x in tables):
                if not tables:
                    raise InputError(f"data.{key} is about a table, and there is none. Remove it.")
                raise unclear(*tables[0], f"has no column {value}", f"one of them as data.{key}")


def titles(header: list[str], places: Sequence[int], joint: str = ", ") -> str:
    return joint.join(header[place] or str(place + 1) for place in places)


def unclear(file: Path, header: list[str], problem: str, setting: str) -> InputError:
    found = titles(header, range(len(header)))[:2000]
    return InputError(f"{file} {problem}. Its columns are {found}. Add {setting}.")


def naming_columns(sample: list[list[str]], finder: Finder) -> list[int]:
    """Find the columns whose values name files, the best first. Several means that they disagree.

    Whole names beat names without a suffix, which numbers in any column can fit by chance.
    """

    def named(look_up: Callable[[str], Match]) -> list[list[Match]]:
        return [list(map(look_up, cells)) for cells in zip(*sample, strict=True)]

    def count(column: list[Match]) -> int:
        return len({tuple(each.files[:2]) for each in column if each.files})

    matches = named(finder.by_path)
    if 2 * max(map(count, matches)) < len(sample):
        matches = named(finder.match)
    counts = list(map(count, matches))
    rivals = [place for place, n in enumerate(counts) if n and 2 * n >= max(counts)]
    whole = [place for place, column in enumerate(matches) if any(each.is_whole for each in column)]
    rivals = [place for place in whole if 4 * counts[place] >= max(counts)] or rivals
    rivals.sort(key=lambda place: -sum(len(each.files) == 1 for each in matches[place]))

    def disagrees(other: int) -> bool:
        pairs = zip(matches[rivals[0]], matches[other], strict=True)
        return any(len(a.files) == len(b.files) == 1 and a.files != b.files for a, b in pairs)

    return rivals[:1] + list(filter(disagrees, rivals[1:]))


def path_column(file: Path, header: list[str], rivals: list[int], rows: list[list[str]]) -> int:
    """Choose among the `naming_columns`. A header only settles a tie, or stands in for none."""
    names = list(map(plain, header))
    with_suffix = [
        place for place in range(len(names)) if any(has_image_suffix(r[place]) for r in rows)
    ]
    usual = [place for place, name in enumerate(names) if name in PATH_NAMES]
    if not rivals:  # The caller says that the files are missing.
        rivals = (with_suffix or usual)[:1]
    not_paths = (*LABEL_NAMES, *(COUNTER_NAMES if any(header) else ()))
    for preferred in (
        [place for place in rivals if names[place] not in not_paths],
        [place for place in rivals if names[place] == "path"],
        [place for place in rivals if place in usual and place in with_suffix],
    ):
        rivals = [place for place in rivals if place in preferred] or rivals
    if len(rivals) == 1:
        return rivals[0]
    if rivals:
        problem = f"names different files in {titles(header, rivals, ' and ')}"
        raise unclear(file, header, problem, "the right one as data.path_column")
    setting = "data.images=DIR for the folder that holds them, or data.path_column=NAME"
    raise unclear(file, header, "has no column that names image files", setting)


def label_columns(
    file: Path, header: list[str], paths: list[int], rows: list[list[str]], settings: TableSettings
) -> list[int]:
    """Find the column of labels. Several are one for each class, and none means no labels."""
    names = list(map(plain, header))
    others = [place for place in range(len(names)) if place not in paths]
    for wanted in (LABEL_NAMES[:1], LABEL_NAMES[1:2], LABEL_NAMES):
        found = [place for place in others if names[place] in wanted]
        if len(found) > 1:
            problem = f"may have its labels in {titles(header, found, ' and ')}"
            raise unclear(file, header, problem, "the right one as data.label_column")
        if found:
            return found
    not_labels = {*KNOWN_NAMES, *_SPLIT_NAMES, *(COUNTER_NAMES if any(header) else ())}
    filled = [place for place in others if header[place] or any(row[place] for row in rows)]
    left = [place for place in filled if names[place] not in not_labels]
    is_ticked = (row[place].casefold() in TICKS | BLANKS for row in rows for place in left)
    if not filled or (left and any(header) and all(is_ticked)):
        return left
    # Under an unknown name, numbers are as likely to be a measurement.
    is_text = not any(header) or not all(
        _NUMBER.fullmatch(r[place]) for r in rows for place in left
    )
    has_gaps = any(_is_text_with_gaps([row[place] for row in rows]) for place in left)
    needs_gaps = settings.lists_pool and settings.needs_pool
    if len(left) == 1 and is_text and (has_gaps or not needs_gaps):
        return left
    if settings.lists_pool and not has_gaps:
        return []
    setting = f"the right one as data.label_column, or data.label_column={NO_COLUMN}"
    raise unclear(file, header, "does not say where its labels are", setting)


def _is_text_with_gaps(cells: list[str]) -> bool:
    return any(map(is_missing, cells)) and not all(map(_NUMBER.fullmatch, cells))


def folder_column(
    sample: list[list[str]], files: int, others: Sequence[int], finder: Finder
) -> int | None:
    """Find the column that holds the folders of the names in the column `files`, if any does.

    Timelapse and camera software list a file's name and its folder apart.
    """
    sample = [row for row in sample if row[files]]
    is_direct = all(finder.by_path(row[files]).files for row in sample)
    look_up = finder.by_path if is_direct else finder.match  # A match may walk the whole folder.

    def gain(place: int) -> int:
        """Count the rows whose file lies in the folder that this column names."""
        rows = [row for row in sample if row[place]]
        alone = (look_up(row[files]) for row in rows)
        joined = (look_up(f"{row[place]}/{row[files]}") for row in rows)
        pairs = zip(alone, joined, strict=True)
        hits = sum(both.shared_folders > one.shared_folders for one, both in pairs)
        return hits if 2 * hits > len(rows) else 0

    gains = {place: gain(place) for place in others}
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best is not None and gains[best] else None
