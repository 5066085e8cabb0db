"""Settling `model.merging=auto` and `precision=auto`, by trying the passes on a few images.

Axes: N images, D features.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import AUTO, MERGINGS, NO_MERGING, POOLED
from byop_lightning.embedding.extractor import can_merge, can_round
from byop_lightning.utils.machine import processor_name
from byop_lightning.utils.ranks import from_first_rank
from byop_lightning.utils.storage import cache_root, digest, write_json

TRIAL_SIZE = 48
"""The number of images on which each pass is tried, to see how far merging moves their features."""
MAX_CHANGE = {"light": 0.02, "strong": 0.04}
"""The share of the features' variance that each pass may change, in the order of the trials. The
light pass stays below its limit only on mostly blank images, where neither pass costs accuracy. A
change of 0.03 costs a point or more."""
MIN_IMAGES = 1000
"""On fewer images, the trial would take much of the time that merging saves."""
MIN_GRID = 16
"""A model that sees fewer patches a side has none to spare."""
INT8_TRIAL_SIZE = 16
MAX_INT8_CHANGE = 0.04
"""On five real sets, 8 bits change 0.005 to 0.02 of the variance, and cost no accuracy."""
MIN_INT8_IMAGES = 200
MIN_INT8_SPEEDUP = 1.2


def quickest_pass(
    encoder: FeatureEncoder, model: dict[str, Any], images: Sequence[Any], may_round: bool
) -> FeatureEncoder:
    """Return the encoder with the quickest pass that leaves these images' features as they are.

    Args:
        model: The settings under `model`.
        may_round: Whether the precision is ours to choose.
    """
    is_on_cpu = from_first_rank(lambda: encoder.device.type == "cpu")
    if not (is_on_cpu and can_round(encoder.backbone) and model["features"] != POOLED):
        return encoder
    if not encoder.taps or encoder.taps[0].grid < MIN_GRID:
        return encoder
    sample = _trial_sample(images)
    # Merging is judged in float, since the rounding would count as its change.
    in_float = encoder.extracting(replace(encoder.extraction, is_int8=False))
    is_int8 = encoder.extraction.is_int8
    if may_round and len(images) >= MIN_INT8_IMAGES:
        rounded = encoder.extracting(replace(encoder.extraction, is_int8=True))
        is_int8 = from_first_rank(lambda: _is_quicker(rounded, in_float)) and (
            _change_of(rounded, in_float, sample[:INT8_TRIAL_SIZE]) <= MAX_INT8_CHANGE
        )
    merging = encoder.extraction.merging
    is_free = model["features"] == model["merging"] == AUTO and can_merge(encoder.backbone)
    for name, max_change in MAX_CHANGE.items() if is_free and len(images) >= MIN_IMAGES else ():
        merged = in_float.extracting(replace(in_float.extraction, merging=name))
        if _change_of(merged, in_float, sample) > max_change:
            break
        merging = name
    return encoder.extracting(replace(encoder.extraction, merging=merging, is_int8=is_int8))


def _is_quicker(rounded: FeatureEncoder, in_float: FeatureEncoder) -> bool:
    """Time both passes once for each model and processor, so that later runs choose alike."""
    name = digest(in_float.model_fingerprint, in_float.precision, processor_name())
    file = cache_root(in_float.cache_dir) / "models" / f"{name}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(file.read_bytes())["int8_speedup"] >= MIN_INT8_SPEEDUP
    speedup = in_float.seconds_per_image() / rounded.seconds_per_image()
    write_json(file, {"int8_speedup": speedup})
    return speedup >= MIN_INT8_SPEEDUP


def _change_of(quicker: FeatureEncoder, full: FeatureEncoder, sample: list[Any]) -> float:
    features, failures = full(sample)
    readable = [row for row in range(len(sample)) if row not in failures]
    if len(readable) < len(sample) / 2:
        return np.inf
    return change_between(features.numpy()[readable], quicker(sample).inputs.numpy()[readable])


def likely_encoder(encoder: FeatureEncoder, images: Sequence[Any]) -> FeatureEncoder:
    """Guess, with no trial, what a run will settle on: what an earlier one left in the cache."""
    extraction = encoder.extraction
    if not extraction.keeps_candidates:
        return encoder
    mergings = MERGINGS if can_merge(encoder.backbone) else [NO_MERGING]
    earlier = [
        encoder.extracting(
            replace(extraction, features=encoder.outputs[0], merging=merging, is_int8=is_int8)
        )
        for merging in mergings
        for is_int8 in {extraction.is_int8, can_round(encoder.backbone)}
    ]
    return next((each for each in earlier if each.cached_share(images) > 0.5), encoder)


def change_between(full: np.ndarray, quicker: np.ndarray) -> float:
    """Return the share of the variance of `full` features [N, D] that `quicker` ones get wrong.

    A shift that all of them share does not count, since it moves no image towards another.
    """
    change = normalize(quicker) - normalize(full)
    return float(change.var(axis=0).sum() / (normalize(full).var(axis=0).sum() + 1e-12))


def _trial_sample(images: Sequence[Any]) -> list[Any]:
    """Draw files by their names, so that other labels, folders or orders give the same pass."""

    def lot(row: int) -> str:
        image = images[row]
        return digest(image.name if isinstance(image, Path) else row)

    return [images[row] for row in sorted(range(len(images)), key=lot)[:TRIAL_SIZE]]
