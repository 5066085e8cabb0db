"""A labelled data set in the layouts that other tools read."""

import os
import shutil
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, as_picture
from byop_lightning.io.images.depth import find_deep
from byop_lightning.io.images.viewing import PixelRanges
from byop_lightning.io.own_columns import renamed_beside
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.storage import write_json, write_text
from byop_lightning.utils.text import safe_file_name

_PLAIN_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
"""torchvision's `ImageFolder` passes over any other file."""
_BROWSER_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp"}
_FIFTYONE_NAMES = ("tags", "logits")
"""A classification has these fields, beside those that dataset.csv has too."""


class Item(NamedTuple):
    """One image of an export."""

    row: int
    id: str
    image: ImageSource
    label: str
    source: str
    """`given`, `confirmed` or `guessed`."""
    confidence: float
    own: dict[str, Any]
    """Its cells in the user's own columns, as JSON holds them."""
    ranges: PixelRanges | None = None
    """How its deep pixels are scaled, if it has to be converted."""


def folder_names(items: Sequence[Item]) -> dict[str, str]:
    """Give each label a name that every file system takes."""
    taken: dict[str, int] = {}
    labels = sorted({item.label for item in items})
    return {label: free_path(Path(), safe_file_name(label), "", taken).name for label in labels}


def write_folders(
    folder: Path, items: Sequence[Item], links: bool, names: dict[str, str] | None = None
) -> list[Path]:
    """Make a folder for each label, or for each of the `names`. Return the images' new paths."""
    names = names or folder_names(items)
    folder.mkdir(parents=True)
    for name in names.values():
        (folder / name).mkdir()
    taken: dict[str, int] = {}
    return [
        _place(item, folder / names[item.label], taken, links)
        for item in tracked(items, "Exporting", len(items), "image")
    ]


def write_fiftyone(folder: Path, items: Sequence[Item], links: bool) -> None:
    """Write what FiftyOne calls a `FiftyOneImageClassificationDataset`."""
    classes = sorted({each.label for each in items})
    labels = {}
    places = {label: place for place, label in enumerate(classes)}
    for number, item in enumerate(tracked(items, "Exporting", len(items), "image")):
        # FiftyOne tells images apart by their names without the suffix.
        path = _place(item, folder / "data", {}, links, prefix=f"{number:06d}_")
        attributes = {"source": item.source} | renamed_beside(_FIFTYONE_NAMES, item.own)
        facts = {"confidence": item.confidence, "attributes": attributes}
        labels[path.stem] = {"label": places[item.label], **facts}
    write_json(folder / "labels.json", {"classes": classes, "labels": labels})


def shared_folder(items: Sequence[Item]) -> Path | None:
    """Return the folder from which Label Studio can serve all images as they are, if there is one.

    It must have a parent, since a source storage has to lie strictly below the document root.
    """
    if not all(map(_shows_in_browser, items)):
        return None
    try:
        folder = Path(os.path.commonpath([Path(str(item.image)).parent for item in items]))
    except ValueError:  # The files lie on two drives.
        return None
    return None if folder == folder.parent else folder


def write_for_browsers(
    folder: Path, items: Sequence[Item], suffixes: Collection[str] = _BROWSER_SUFFIXES
) -> list[Path]:
    """Copy the images into `folder`. A deep one, or one with other `suffixes`, becomes PNG."""
    taken: dict[str, int] = {}
    return [
        _place(item, folder, taken, links=False, converts=not _shows_in_browser(item, suffixes))
        for item in tracked(items, "Exporting", len(items), "image")
    ]


def _shows_in_browser(item: Item, suffixes: Collection[str] = _BROWSER_SUFFIXES) -> bool:
    file = item.image
    is_known = isinstance(file, Path) and file.suffix.lower() in suffixes
    return is_known and not (item.ranges and find_deep([file]))


def write_tasks(path: Path, items: Sequence[Item], files: Sequence[Path], root: Path) -> None:
    """Write Label Studio's tasks, for `files` under `root`. Guesses become predictions."""
    tasks = []
    for item, file in zip(items, files, strict=True):
        url = f"/data/local-files/?d={quote(os.fsencode(file.relative_to(root).as_posix()))}"
        choice = {"from_name": "label", "to_name": "image", "type": "choices"}
        result: dict[str, Any] = {"result": [choice | {"value": {"choices": [item.label]}}]}
        guess = result | {"score": item.confidence, "model_version": "byop-lightning"}
        outcome = (
            {"predictions": [guess]} if item.source == "guessed" else {"annotations": [result]}
        )
        data = {"image": url, "file": item.id, "source": item.source}
        tasks.append({"data": data | renamed_beside(data, item.own), **outcome})
    write_json(path, tasks)


def write_labeling_config(path: Path, items: Sequence[Item]) -> None:
    """Write the Label Studio interface that goes with `write_tasks`."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image")
    for label in sorted({each.label for each in items}):
        ElementTree.SubElement(choices, "Choice", value=label)
    ElementTree.indent(view)
    write_text(path, ElementTree.tostring(view, encoding="unicode") + "\n")


def _place(
    item: Item,
    folder: Path,
    taken: dict[str, int],
    links: bool,
    prefix: str = "",
    converts: bool | None = None,
) -> Path:
    """Put an image into `folder`: as it is, or as PNG if it `converts`.

    By default, it converts what torchvision would not read.
    """
    folder.mkdir(parents=True, exist_ok=True)
    file = item.image if isinstance(item.image, Path) else None
    if converts is None:
        converts = file is None or file.suffix.lower() not in _PLAIN_SUFFIXES
    if file and not converts:
        path = free_path(folder, prefix + file.stem, file.suffix, taken)
        if links:
            path.symlink_to(file)
        else:
            shutil.copy2(file, path)
        return path
    path = free_path(folder, prefix + (file.stem if file else Path(item.id).name), ".png", taken)
    is_grey = isinstance(item.image, np.ndarray) and item.image.shape[-1] == 1
    try:
        as_picture(item.image, channels=1 if is_grey else 3, ranges=item.ranges).save(path)
    except UnreadableImage as error:
        raise InputError(f"Cannot export {item.id}: {error}.") from error
    return path


def free_path(folder: Path, stem: str, suffix: str, taken: dict[str, int]) -> Path:
    """Find an unused name in `folder`, by adding a number. Letter case does not count."""
    name = stem + suffix
    key = unicodedata.normalize("NFC", str(folder / name)).casefold()
    taken[key] = taken.get(key, 0) + 1
    if taken[key] == 1:
        return folder / name
    return free_path(folder, f"{stem}_{taken[key]}", suffix, taken)
