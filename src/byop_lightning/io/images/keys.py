"""Naming an image by its content."""

import hashlib

import numpy as np

from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, check_is_file
from byop_lightning.utils.storage import digest


def content_key(source: ImageSource) -> str:
    """A name for the image that changes when its content does."""
    if isinstance(source, np.ndarray):
        return digest(source)
    try:
        check_is_file(source)
        state = hashlib.sha256()
        with source.open("rb", buffering=0) as file:  # hashlib.file_digest is slow on small files.
            for block in iter(lambda: file.read(2**18), b""):
                state.update(block)
        return state.hexdigest()[:32]
    except (OSError, ValueError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error
