"""Fitting a picture into the square that a model sees."""

from typing import NamedTuple

from PIL import Image, ImageOps


class Framing(NamedTuple):
    """How a picture becomes a square of `side` pixels.

    Attributes:
        resample: One of Pillow's filters.
        fit: `squash` changes its shape, `shortest` cuts its ends off, and `longest` pads it.
        share: Of the fitted picture's side, the middle part that is kept.
    """

    side: int
    resample: int = Image.Resampling.BICUBIC
    fit: str = "squash"
    share: float = 1.0

    @property
    def full_side(self) -> int:
        return int(self.side / self.share + 1e-6)

    def __call__(self, image: Image.Image) -> Image.Image:
        full = self.full_side
        resample = Image.Resampling(self.resample)
        if self.fit == "longest":
            image = ImageOps.pad(image, (full, full), resample)
        else:
            size = [int(full * each / min(image.size)) for each in image.size]
            width, height = size if self.fit == "shortest" else (full, full)
            image = image.resize((width, height), resample, reducing_gap=3)
        left, top = ((each - self.side) // 2 for each in image.size)
        return image.crop((left, top, left + self.side, top + self.side))
