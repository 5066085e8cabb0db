"""A labelled data set in the layouts that other tools read."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, as_picture
from byop_lightning.project.outputs.export import free_path
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.progress import tracked
from byop_lightning.utils.storage import write_json, write_text

_PLAIN_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
"""torchvision's `ImageFolder` passes over any other file."""
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


class Item(NamedTuple):
    id: str
    image: ImageSource
    label: str
    source: str
    """`given`, `confirmed` or `guessed`."""
    confidence: float


def write_folders(folder: Path, items: Sequence[Item], links: bool) -> None:
    """Make a folder for each label."""
    names = _folder_names(each.label for each in items)
    taken = dict[str, int]()
    for item in tracked(items, "Exporting", len(items), "image"):
        _place(item, folder / names[item.label], taken, links)


def write_fiftyone(folder: Path, items: Sequence[Item], links: bool) -> None:
    """Write what FiftyOne calls a `FiftyOneImageClassificationDataset`."""
    classes = sorted({each.label for each in items})
    labels = {}
    places = {label: place for place, label in enumerate(classes)}
    for number, item in enumerate(tracked(items, "Exporting", len(items), "image")):
        # FiftyOne tells images apart by their names without the suffix.
        path = _place(item, folder / "data", {}, links, prefix=f"{number:06d}_")
        facts = {"confidence": item.confidence, "attributes": {"source": item.source}}
        labels[path.stem] = {"label": places[item.label], **facts}
    write_json(folder / "labels.json", {"classes": classes, "labels": labels})


def write_tasks(path: Path, items: Sequence[Item], root: Path) -> None:
    """Write Label Studio's tasks for files under `root`. Guesses become predictions."""
    tasks = []
    for item in items:
        assert isinstance(item.image, Path)
        url = f"/data/local-files/?d={quote(os.fsencode(item.image.relative_to(root).as_posix()))}"
        choice = {"from_name": "label", "to_name": "image", "type": "choices"}
        result: dict[str, Any] = {"result": [choice | {"value": {"choices": [item.label]}}]}
        guess = result | {"score": item.confidence, "model_version": "byop-lightning"}
        verdict = (
            {"predictions": [guess]} if item.source == "guessed" else {"annotations": [result]}
        )
        tasks.append({"data": {"image": url, "file": item.id, "source": item.source}, **verdict})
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


def _folder_names(labels: Iterable[str]) -> dict[str, str]:
    """Give each label a name that every file system takes, and that no other label has."""
    taken: dict[str, int] = {}
    names = {}
    for label in sorted(set(labels)):
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", label)
        name = name.encode(errors="replace")[:200].decode(errors="ignore")
        name = f"_{name}" if _RESERVED_ON_WINDOWS.fullmatch(name) else name
        names[label] = free_path(Path(), name, "", taken).name
    return names


def _place(item: Item, folder: Path, taken: dict[str, int], links: bool, prefix: str = "") -> Path:
    """Put an image into `folder`: as it is, or as PNG if other tools would not read it."""
    file = item.image if isinstance(item.image, Path) else None
    is_plain = file is not None and file.suffix.lower() in _PLAIN_SUFFIXES
    stem = file.stem if file else Path(item.id).name
    path = free_path(folder, prefix + stem, file.suffix if file and is_plain else ".png", taken)
    folder.mkdir(parents=True, exist_ok=True)
    if file and is_plain:
        path.symlink_to(file) if links else shutil.copy2(file, path)
        return path
    try:
        as_picture(item.image).save(path)
    except UnreadableImage as error:
        raise InputError(f"Cannot export {item.id}: {error}.") from error
    return path
