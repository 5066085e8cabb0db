"""`embed`: images in, features out."""

from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import (
    INT8,
    MERGINGS,
    NO_MERGING,
    POOLED,
    PRECISIONS,
    Extraction,
    is_output_name,
)
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute, cache_root, check_writable


def embed(
    images: Any,
    *,
    model: str | Path = "facebook/dinov2-small",
    side: int | str = "auto",
    crop: bool = False,
    features: str = POOLED,
    merging: str = NO_MERGING,
    accelerator: str = "auto",
    precision: str = "auto",
    cache_dir: str | Path | None = None,
) -> np.ndarray:
    """Turn images into features with a pretrained model.

    Features are cached by each image's content, and runs share that cache. Files of more than 8
    bits get one range of brightness in each call, so embed a data set in one.

    Args:
        images: Paths, PIL images, arrays or tensors, in a list, an array, a column or a Dataset.
        model: A Hugging Face name, a timm name or a local folder.
        side: Each image is squeezed to a square of this many pixels a side. By default that is
            the model's own size.
        crop: Whether to crop as the model's own pipeline does, in place of squeezing.
        features: `pooled` for the model's own output, or one from inside it, such as `center_8`.
        merging: `none`, or for a quicker pass through DINOv2 `light` or `strong`.
        accelerator: `auto`, `cpu`, `cuda` or `mps`.
        precision: `bfloat16`, `float32`, `auto` for the better of those, or for DINOv2 `int8`.
        cache_dir: By default `$BYOP_CACHE`, or else `~/.cache/byop_lightning`.

    Returns:
        A float32 row for each image, in their order, [N, D].

    Raises:
        InputError: If an image cannot be read. The others are cached by then.

    Examples:
        >>> paths = sorted(Path("photos").rglob("*.jpg"))
        >>> features = embed(paths)  # doctest: +SKIP
    """
    require(
        not isinstance(images, str | Path),
        "embed takes a list of images, so that you know their order. For a folder, give "
        'sorted(Path(FOLDER).rglob("*.jpg")).',
    )
    for name, value, choices in [
        ("accelerator", accelerator, ["auto", "cpu", "cuda", "mps"]),
        ("precision", precision, PRECISIONS),
        ("merging", merging, MERGINGS),
    ]:
        require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    require(
        side == "auto" or (isinstance(side, Integral) and int(side) > 0),
        f'side must be "auto" or a whole number above 0, not {side!r}.',
    )
    require(
        is_output_name(features),
        f"features must be pooled, or an output such as center_8, not {features!r}. To let labels "
        "choose one, use discover.",
    )
    sources, _ = as_images(images, "images")
    for path in (each for each in sources if isinstance(each, Path)):
        require(path.is_file(), f"{path} is not a file. Check the path.")
    check_writable(cache_root(cache_dir), "cache_dir")
    source = absolute(model) if absolute(model).is_dir() else model
    with torch.random.fork_rng(devices=[]):
        backbone = PretrainedBackbone(str(source), side, crop=crop)
    encoder = FeatureEncoder(backbone, cache_dir, accelerator, precision)
    encoder = encoder.extracting(
        Extraction(features=features, merging=merging, is_int8=precision == INT8)
    )
    encoder.measure(sources)
    rows, failures = encoder(sources)
    if failures:
        ids = ids_of(sources)
        lines = [f"{ids[row]}: {failures[row]}" for row in sorted(failures)]
        summary = f"{len(failures)} of the {len(sources)} images cannot be read. Leave them out."
        raise InputError("\n  ".join([summary, *lines]))
    return rows.numpy()
