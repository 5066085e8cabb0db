"""What a model's own pipeline does to an image, read from each library's config."""

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from PIL import Image

from byop_lightning.io.images.viewing import Framing


@dataclass
class Preprocessing:
    """The defaults are those of a checkpoint of format 1, which has only `mean` and `std`.

    Attributes:
        mean: Of each of the model's channels, for pixels from 0 to 1.
        std: Likewise.
        order: The picture's channel that each of the model's takes.
        side: The size that it was trained on. It and the rest are those of a `Framing`.
    """

    mean: list[float]
    std: list[float]
    order: tuple[int, ...] = (0, 1, 2)
    side: int = 224
    resample: int = Image.Resampling.BICUBIC
    fit: str = "squash"
    share: float = 1.0

    def framing(self, side: int | str, crop: bool) -> Framing:
        whole = Framing(self.side if side == "auto" else int(side), self.resample)
        return whole._replace(fit=self.fit, share=self.share) if crop else whole


def of_timm(config: dict[str, Any]) -> Preprocessing:
    fits = {"squash": "squash", "border": "longest"}
    return Preprocessing(
        list(config["mean"]),
        list(config["std"]),
        side=min(config["input_size"][1:]),
        resample=Image.Resampling[config.get("interpolation", "bicubic").upper()],
        fit=fits.get(config.get("crop_mode", ""), "shortest"),
        share=config.get("crop_pct") or 0.875,
    )


def of_open_clip(config: dict[str, Any]) -> Preprocessing:
    from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD

    given = config.get("preprocess_cfg") or {}
    return Preprocessing(
        list(given.get("mean") or OPENAI_DATASET_MEAN),
        list(given.get("std") or OPENAI_DATASET_STD),
        side=int(np.min(config["model_cfg"]["vision_cfg"].get("image_size", 224))),
        resample=Image.Resampling[given.get("interpolation", "bicubic").upper()],
        fit=given.get("resize_mode", "shortest"),
    )


def of_transformers(processor: Any) -> Preprocessing:
    """Watch what `processor` makes of plain colours, since each has settings of its own."""
    colors = [Image.new("RGB", (224, 224), each) for each in ("black", "red", "lime", "blue")]
    pixels = processor(images=colors, return_tensors="pt")["pixel_values"].double().numpy()
    side = min(pixels.shape[-2:])
    black, *lit = pixels[:, :, side // 2, side // 2]
    gains = np.array(lit) - black
    std = 1 / gains.max(axis=0)
    mean = _as_stated(-black * std, processor, "mean")
    std = _as_stated(std, processor, "std")

    size = dict(processor.size or {})
    full = size.get("shortest_edge") or size.get("height")
    crop_pct = _get(processor, "crop_pct")
    fit = "shortest" if size.get("shortest_edge") else "squash"
    if not _get(processor, "do_center_crop") and (not crop_pct or side >= 384):
        fit = "squash"
        crop_pct = None  # ConvNeXt's crops only below 384 pixels.
    share = min(1, crop_pct or side / (full or side))
    order = tuple(gains.argmax(axis=0).tolist())
    return Preprocessing(mean, std, order, side, int(processor.resample), fit, share)


def _get(processor: Any, name: str) -> Any:
    return getattr(processor, name, None)


def _as_stated(measured: np.ndarray, processor: Any, name: str) -> list[float]:
    """Prefer the config's own numbers where they agree, since those are not rounded."""
    stated = _get(processor, f"image_{name}")
    agrees = np.shape(stated) == measured.shape and np.allclose(stated, measured, atol=1e-5)
    return list(stated) if agrees else measured.round(6).tolist()


def preprocessing_in(architecture: str) -> Preprocessing:
    """Read the preprocessing from the `architecture` of a `PretrainedBackbone`."""
    layout = json.loads(architecture)
    return Preprocessing(
        **{x.name: layout[x.name] for x in fields(Preprocessing) if x.name in layout}
    )
