"""Small images that a page holds within itself."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, decode
from byop_lightning.io.images.framing import Framing


class Thumbnail(NamedTuple):
    id: str
    uri: str | None
    """None if there is no image to show."""


def thumbnail(name: str, source: ImageSource | None, framing: Framing | None) -> Thumbnail:
    """Show an image as the model saw it: squeezed whole, unless its `framing` crops."""
    if source is None:
        return Thumbnail(name, None)
    side = min(96, len(source)) if isinstance(source, np.ndarray) else 96
    buffer = io.BytesIO()
    try:
        Image.fromarray(decode(source, framing._replace(side=side) if framing else side)).save(
            buffer, "JPEG", quality=80
        )
    except UnreadableImage:
        return Thumbnail(name, None)  # The file may have gone since the run began.
    return Thumbnail(name, data_uri(buffer, "image/jpeg"))


def data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
