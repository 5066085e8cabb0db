"""Small images that a page holds within itself."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from byop_lightning.io.images.decoding import UnreadableImage, decode
from byop_lightning.io.images.framing import Framing
from byop_lightning.project.files import ImageFiles

SIDE = 96


class Thumbnail(NamedTuple):
    id: str
    uri: str | None
    """None if there is no image to show."""


class Thumbnails:
    """Shows images as the model saw them: squeezed whole, unless its `framing` crops."""

    def __init__(self, files: ImageFiles, framing: Framing | None) -> None:
        self._files = files
        self._framing = framing or Framing(SIDE)

    def __call__(self, row: int) -> Thumbnail:
        name = self._files.catalog.ids[row]
        try:
            source = self._files.source(row)
            side = min(SIDE, len(source)) if isinstance(source, np.ndarray) else SIDE
            pixels = decode(source, self._framing._replace(side=side), ranges=self._files.ranges)
        except UnreadableImage:
            return Thumbnail(name, None)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=80)
        return Thumbnail(name, data_uri(buffer, "image/jpeg"))


def data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
