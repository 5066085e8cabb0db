"""Images that are already in Python: arrays, tensors, PIL images, paths, or a Dataset of them."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.io.images.viewing import upright
from byop_lightning.utils.blocks import check_count
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute
from byop_lightning.utils.text import printable


def as_images(collection: Any, name: str) -> tuple[Sequence[ImageSource], list[Any] | None]:
    """The images of `collection`, and their labels if its items are (image, label) pairs."""
    # A generator cannot be indexed, and a data frame's column is indexed by its row labels.
    if isinstance(collection, Iterator) or hasattr(collection, "iloc"):
        collection = list(collection)
    require(
        hasattr(collection, "__getitem__") and not isinstance(collection, str | Path),
        f"{name} must be an array, a list or a Dataset of images, not {type(collection).__name__}.",
    )
    require(len(collection), f"{name} holds no images.")
    check_count(len(collection), f"images in {name}")
    first = collection[0]
    has_labels = isinstance(first, tuple | list) and len(first) > 1
    images = []
    labels = []
    for place in range(len(collection)):
        item = collection[place]
        if has_labels:
            labels.append(item[1])
        images.append(_as_source(item[0] if isinstance(item, tuple | list) else item, name))
    return images, labels if has_labels else None


def _as_source(image: Any, name: str) -> ImageSource:
    if isinstance(image, str | Path):
        return absolute(image)
    if isinstance(image, Image.Image):
        return np.asarray(upright(image).convert("RGB"))
    pixels = image.detach().cpu().numpy() if hasattr(image, "detach") else np.asarray(image)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[-1] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    require(
        pixels.ndim == 3 and pixels.shape[-1] in (1, 3) and pixels.size,
        f"An image of {name} has shape {list(pixels.shape)}. It needs a height and a width, and "
        "may have 1 or 3 channels before or after them.",
    )
    if pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind in "fb" else 255
        require(
            pixels.min() >= 0 and pixels.max() <= white,
            f"An image of {name} has values from {pixels.min():g} to {pixels.max():g}. Give whole "
            "numbers up to 255 or floats up to 1, without normalising them.",
        )
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    return np.ascontiguousarray(pixels)


def ids_of(images: Sequence[ImageSource], prefix: str = "") -> list[str]:
    """Name each image by its file's path, or else by `prefix` and its place."""
    ids = [
        str(image) if isinstance(image, Path) else f"{prefix}{place}"
        for place, image in enumerate(images)
    ]
    # Python keeps the bytes of a name that is not UTF-8 as characters that no table can hold.
    odd = [each for each in ids if printable(each) != each]
    if odd:
        logging.getLogger(__name__).warning(
            "%d file names are not UTF-8, such as %a. Their ids in the tables will not open the "
            "files. Rename them.",
            len(odd),
            odd[0],
        )
    return [printable(each) for each in ids] if odd else ids
