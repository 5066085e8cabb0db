"""Finding the file that a table's cell names. Label tables and truth tables share this rule."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from byop_lightning.utils.errors import InputError
from byop_lightning.utils.text import normal_name

log = logging.getLogger(__name__)
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
"""Label Studio puts this before the name of a file that is uploaded."""
_ABSOLUTE = re.compile(r"[/\\~]|\w+:")


class Match(NamedTuple):
    """The files that fit a cell best.

    Attributes:
        is_whole: The cell has the file's suffix.
        shared_folders: How many folders, from the file upwards, the cell names too.
        is_elsewhere: It names folders, and not the file's own.
    """

    files: Sequence[str]
    is_whole: bool = False
    shared_folders: int = 0
    is_elsewhere: bool = False


class Finder:
    """Looks a cell up as a path from `root`, and else as the ending of an image's path.

    Args:
        list_images: Gives the images to choose from. It is called only if a path leads nowhere.
    """

    def __init__(self, root: Path, list_images: Callable[[], Iterable[Path]]) -> None:
        self.root = root
        self._list_images = list_images

    def as_path(self, cell: str) -> str:
        typed = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
        return os.path.normpath(os.path.join(self.root, typed))  # noqa: PTH118

    def by_path(self, cell: str) -> Match:
        path = self.as_path(cell)
        if not os.path.isfile(path):  # noqa: PTH113
            return Match([])
        return Match([path], True, cell.replace("\\", "/").removeprefix("./").count("/"))

    def match(self, cell: str) -> Match:
        found = self.by_path(cell)
        if found.files:
            return found
        typed = normal_name(cell).replace("\\", "/")
        from_url = unquote(typed.partition("?d=")[2] or typed.partition("?")[0])
        for spelling in dict.fromkeys([typed, from_url, _UPLOAD_PREFIX.sub("", from_url)]):
            found = self.by_path(spelling)
            if not found.files:
                found = self._by_ending(spelling)
            if found.files:
                break
        return found

    def locate(self, cells: dict[int, str], table: Path) -> dict[int, Path]:
        """Return the file for each line's cell. One that names none gets the path as typed."""
        matches = {line: self.match(cell) for line, cell in cells.items()}
        # Cameras reuse names. If like paths have their folders here, one that has not is missing.
        at_home = {bool(_ABSOLUTE.match(cells[n])) for n, x in matches.items() if x.shared_folders}
        files = {}
        first_line = dict[str, int]()
        example = None
        for line, match in matches.items():
            cell = cells[line]
            path = self.as_path(cells[line])
            if match.files and not (match.is_elsewhere and bool(_ABSOLUTE.match(cell)) in at_home):
                if len(match.files) > 1:
                    raise InputError(
                        f"Line {line} of {table} names {cell}, which fits {len(match.files)} "
                        f"images, such as {' and '.join(match.files[:2])}. Give more of its path, "
                        "join two columns with data.path_column=FOLDER,FILE, or set data.images to "
                        "the folder that paths start from."
                    )
                found = match.files[0]
                other = first_line.setdefault(found, line)
                is_loose = match.is_elsewhere or matches[other].is_elsewhere
                if is_loose and self.as_path(cells[other]) != path:
                    raise InputError(
                        f"Lines {other} and {line} of {table} name two files, and only {found} "
                        "fits them. Remove the row of the missing one."
                    )
                example = example or (found != path and (cell, found))
                path = found
            files[line] = Path(path)
        if example:
            log.info("Images of %s are found by their names: %s is %s", table.name, *example)
        return files

    def _by_ending(self, typed: str) -> Match:
        *folders, name = [part for part in typed.split("/") if part not in ("", ".", "..")] or [""]
        best = Match([])
        for is_whole in (True, False):
            for start in reversed(range(len(folders) + 1)):
                ending = "/".join([*folders[start:], name])
                files = self._endings[is_whole].get(ending.casefold())
                if not files:
                    break
                shared = len(folders) - start
                files = _in_same_case(files, ending, is_whole) or files
                best = Match(files, is_whole, shared, bool(folders) and not shared)
            if best.files:
                break
        return best

    @cached_property
    def _endings(self) -> dict[bool, dict[str, list[str]]]:
        """The images by each ending of their paths in lower case: with the suffix, and without."""
        endings: dict[bool, dict[str, list[str]]] = {x: defaultdict(list) for x in (True, False)}
        images = list(self._list_images())
        # Folders that all images share tell none apart, but the last of them can still be named.
        common = Path(os.path.commonpath({each.parent for each in images} or [self.root]))
        for image in images:
            parts = normal_name(image.as_posix()).casefold().split("/")[len(common.parts) - 1 :]
            path = str(image)
            suffix = len(image.suffix)
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                endings[True][ending].append(path)
                endings[False][ending[: len(ending) - suffix]].append(path)
        return endings


def _in_same_case(files: list[str], ending: str, is_whole: bool) -> list[str]:
    """Of a few files that may differ in letter case alone, keep those spelled as `ending`."""
    if not 1 < len(files) < 8:
        return []
    paths = (Path(each) if is_whole else Path(each).with_suffix("") for each in files)
    pairs = zip(files, paths, strict=True)
    return [file for file, path in pairs if normal_name(path.as_posix()).endswith(ending)]
