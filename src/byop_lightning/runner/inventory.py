"""A finished run's images and features, as a review needs them.

Axes: N images, the labelled ones first, D features.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.io.images.decoding import ImageSource, UnreadableImage, content_key
from byop_lightning.project.collection import JUNK, Collection
from byop_lightning.project.outputs.tables import Assignment
from byop_lightning.project.review import Review
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.survey import features_of
from byop_lightning.training.verdict import Verdict
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import digest

log = logging.getLogger(__name__)


@dataclass
class Inventory:
    """What a run knew about each image.

    Attributes:
        ids: What the tables call each.
        sources: Its file or pixels, if it has any.
        keys: A name for its content.
        features: Of unit length, [N, D].
        choices: Its known class, or Cb plus its cluster, [N].
        confidence: [N].
    """

    ids: list[str]
    sources: Sequence[ImageSource | None]
    keys: list[str]
    features: np.ndarray
    choices: np.ndarray
    confidence: np.ndarray
    num_labeled: int

    @classmethod
    def of(
        cls,
        data: DiscoveryDataModule,
        backbone: Backbone,
        assignments: Sequence[Assignment],
        verdict: Verdict | None = None,
    ) -> "Inventory":
        """Take the labelled images of `data`, and those of its pool that have `assignments`.

        Args:
            verdict: The run's own, if all images have one. Its features then serve.
        """
        places = {name: row for row, name in enumerate(data.unlabeled.ids)}
        split = data.num_labeled
        found = [each for each in assignments if each.id in places]
        classes = {name: place for place, name in enumerate(data.base_names)}
        require(
            found and all(each.known_class in (None, *classes) for each in found),
            "The images or their classes have changed since this run was saved. Restore them.",
        )
        if len(found) < len(assignments):
            log.warning("%d of the run's images are gone.", len(assignments) - len(found))
        rows = np.r_[:split, [split + places[each.id] for each in found]]
        all_ids = data.labeled.ids + data.unlabeled.ids
        images = [*data.labeled.images, *data.unlabeled.images]
        sources = [images[row] for row in rows]
        fitted = verdict and verdict.reference
        features = data.inputs.cpu().numpy() if fitted else features_of(backbone, data, rows)
        known_keys = getattr(data.encoder, "keys", {})
        chosen = [
            classes.get(str(e.known_class), 0) if e.cluster is None else len(classes) + e.cluster
            for e in found
        ]
        return cls(
            ids=[all_ids[row] for row in rows],
            sources=sources,
            keys=[_key(*pair, known_keys) for pair in zip(sources, features, strict=True)],
            features=fitted.features if fitted else unit_rows(features),
            choices=np.r_[data.labeled.classes, chosen].astype(int),
            confidence=np.r_[np.ones(split), [each.confidence for each in found]],
            num_labeled=split,
        )

    def packed(self, verdict: Verdict | None) -> dict[str, Any]:
        """Turn it into tensors and plain values. Features that `verdict` holds are left out."""
        has_features = verdict and verdict.reference
        return vars(self) | {
            "sources": [str(each) if isinstance(each, Path) else None for each in self.sources],
            "features": None if has_features else torch.tensor(self.features).half(),
            "choices": torch.tensor(self.choices),
            "confidence": torch.tensor(self.confidence),
        }

    @classmethod
    def unpacked(cls, fields: dict[str, Any], verdict: Verdict | None) -> "Inventory":
        if verdict and verdict.reference:
            features = verdict.reference.features
        else:
            features = unit_rows(fields["features"].float().numpy())
        arrays = fields["choices"].numpy(), fields["confidence"].numpy()
        sources = [Path(each) if each else None for each in fields["sources"]]
        return cls(fields["ids"], sources, fields["keys"], features, *arrays, fields["num_labeled"])

    def new_review(self, known_names: Sequence[str], verdict: Verdict | None) -> Review:
        """Start a review in memory. A group's id is one more than the run's choice."""
        size = len(self.ids)
        split = len(known_names)
        groups = self.choices + 1
        is_junk = np.zeros(size, bool)
        likelier = np.full(size, -1)
        originals = np.unique(self.keys, return_index=True, return_inverse=True)
        original = originals[1][originals[2]]
        if verdict and len(verdict.originals) == size:
            is_junk = verdict.fits_nothing
            original = verdict.originals
            for row, label in verdict.suspects:
                likelier[row] = label + 1
        images = Collection(
            self.ids,
            self.keys,
            np.where(np.arange(size) < self.num_labeled, groups, -1),
            np.where(is_junk, JUNK, groups),
            self.confidence,
            groups,
            likelier,
            original,
            batch=np.ones(size, int),
        )
        made = [[place + 1, name, None] for place, name in enumerate(known_names)]
        made += [[split + 1 + number, None, number] for number in range(groups.max() - split)]
        return Review.starting(images, {"groups": made})


def _key(source: ImageSource | None, feature: np.ndarray, known: dict[Path, str]) -> str:
    """Name an image by its content or, without one, by its feature."""
    if isinstance(source, Path) and source in known:
        return known[source]
    try:
        return digest(feature) if source is None else content_key(source)
    except UnreadableImage:
        return digest(feature)
