"""Settling `model.merging=auto` and `model.features=auto`, on samples of the images.

All that is embedded for a sample is cached, so the pass over the whole pool does not repeat it.

Axes: N images, D features.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.copies import find_copies
from byop_lightning.clustering.groups import number_groups
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extractor import can_merge
from byop_lightning.embedding.feature_choice import (
    FeatureChoice,
    choose_features,
    sample_for_choice,
)
from byop_lightning.utils.extraction import (
    AUTO,
    MERGINGS,
    NO_MERGING,
    POOLED,
    Extraction,
    describe_output,
)
from byop_lightning.utils.ranks import from_first_rank
from byop_lightning.utils.storage import digest

log = logging.getLogger(__name__)

TRIAL_SIZE = 48
"""So many images go through each pass, to see how far merging moves their features."""
MOST_CHANGE = {"light": 0.02, "strong": 0.04}
"""The share of the features' variance that each pass may change. They are tried in this order.
Only where much of each image is blank does the first change so little, and there both cost nothing.
Where it changes 0.03, it costs a point or more."""
LEAST_IMAGES = 1000
"""On fewer images, the trial would take much of the time that merging saves."""
LEAST_GRID = 16
"""A model that sees fewer patches a side has none to spare."""


def unsettled(model: dict[str, Any]) -> Extraction:
    """Return the extraction that the settings under `model` ask for, before any choice."""
    features = model["features"]
    merging = model["merging"]
    return Extraction(
        features=POOLED if features == AUTO else features,
        merging=NO_MERGING if merging == AUTO else merging,
        keeps_candidates=features == AUTO,
    )


def settle(
    encoder: FeatureEncoder,
    model: dict[str, Any],
    *,
    images: Sequence[Any],
    labels: np.ndarray,
    groups: Sequence[str],
) -> FeatureEncoder:
    """Return the encoder that the settings under `model` ask for on these images, and log it.

    Args:
        labels: Each image's known class, or -1, [N].
        groups: Each image's group, or an empty string.
    """
    encoder = with_merging(encoder, model, images)
    extraction = encoder.extraction
    if model["features"] != AUTO:
        return encoder
    choice = compare(encoder, images, labels, groups)
    line = f"Features: {describe_choice(choice)}"
    if extraction.merging != NO_MERGING:
        line += f" To save time, alike patches are merged (model.merging={extraction.merging})."
    log.info("%s", line)
    return encoder.extracting(replace(extraction, features=choice.best))


def with_merging(
    encoder: FeatureEncoder, model: dict[str, Any], images: Sequence[Any]
) -> FeatureEncoder:
    """Return the encoder with the quickest pass that leaves these images' features as they are."""
    encoder = encoder.extracting(unsettled(model))
    may_merge = (
        model["features"] == model["merging"] == AUTO
        and from_first_rank(lambda: encoder.device.type == "cpu")
        and len(images) >= LEAST_IMAGES
        and can_merge(encoder.backbone)
        and encoder.taps[0].grid >= LEAST_GRID
    )
    if not may_merge:
        return encoder
    sample = _trial_sample(images)
    full, failures = encoder(sample)
    readable = [row for row in range(len(sample)) if row not in failures]
    if len(readable) < TRIAL_SIZE // 2:
        return encoder
    for merging, most_change in MOST_CHANGE.items():
        quicker = encoder.extracting(replace(encoder.extraction, merging=merging))
        merged = quicker(sample).inputs
        if change_between(full.numpy()[readable], merged.numpy()[readable]) > most_change:
            break
        encoder = quicker
    return encoder


def likely_encoder(encoder: FeatureEncoder, images: Sequence[Any]) -> FeatureEncoder:
    """Guess, with no trial, what a run will settle on: what an earlier one left in the cache."""
    extraction = encoder.extraction
    if not extraction.keeps_candidates:
        return encoder
    mergings = MERGINGS if can_merge(encoder.backbone) else [NO_MERGING]
    earlier = [
        encoder.extracting(replace(extraction, features=encoder.outputs[0], merging=merging))
        for merging in mergings
    ]
    return next((each for each in earlier if each.cached_share(images) > 0.5), encoder)


def change_between(full: np.ndarray, merged: np.ndarray) -> float:
    """Return the share of the variance of `full` features [N, D] that `merged` ones get wrong.

    A shift that all of them share does not count, since it moves no image towards another.
    """
    change = normalize(merged) - normalize(full)
    return float(change.var(axis=0).sum() / (normalize(full).var(axis=0).sum() + 1e-12))


def _trial_sample(images: Sequence[Any]) -> list[Any]:
    """Draw files by their names, so that other labels, folders or orders give the same pass."""

    def lot(row: int) -> str:
        image = images[row]
        return digest(image.name if isinstance(image, Path) else row)

    return [images[row] for row in sorted(range(len(images)), key=lot)[:TRIAL_SIZE]]


def compare(
    encoder: FeatureEncoder, images: Sequence[Any], labels: np.ndarray, groups: Sequence[str]
) -> FeatureChoice:
    """Judge the model's outputs against the one that `encoder` gives. See `settle`."""
    current = encoder.extraction.features
    numbers = number_groups(np.array(groups, object), len(labels))
    rows = sample_for_choice(labels, numbers)
    if len(rows) == 0 or not encoder.taps:
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    candidates, failures = encoder.candidates([images[row] for row in rows])
    readable = np.array([place for place in range(len(rows)) if place not in failures], int)

    def choose() -> FeatureChoice:
        # A copy would find its own class with any features.
        originals = find_copies(normalize(candidates[current][readable])).originals
        places = readable[np.unique(originals)]
        kept = {name: features[places] for name, features in candidates.items()}
        return choose_features(kept, labels[rows[places]], numbers[rows[places]], current)

    if len(readable) == 0:
        return FeatureChoice(best=current, current=current, precision={}, accuracy={})
    return from_first_rank(choose)


def describe_choice(choice: FeatureChoice) -> str:
    """Say which features were chosen, and why."""
    name = f"{describe_output(choice.best)} ({choice.best})"
    if not choice.precision:
        return f"{name}, as there are too few labels, or no other outputs, to choose by."
    if choice.best == choice.current:
        return f"{name}, as the labels show no other to be clearly better."
    return (
        f"{name}. With those, {choice.accuracy[choice.best]:.0%} of the held-out labels find their "
        f"own class, and {choice.accuracy[choice.current]:.0%} with "
        f"{describe_output(choice.current)}."
    )
