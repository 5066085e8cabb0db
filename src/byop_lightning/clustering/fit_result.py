"""What `ClassDiscovery` found in a run's images, in a form that can be stored.

Axes: N images, the labelled ones first.
"""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery, fitted_rows
from byop_lightning.clustering.fitting import WEAK_ACCURACY
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.inputs import unit_rows

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class FitResult:
    """The results of a fit, under the names that `ClassDiscovery` has for them.

    Attributes:
        closest_labels: Each image's known class or cluster, [N].
        confidence: The probability that the label is right, [N].
        fits_nothing: Whether the label is only the closest one, [N].
        originals: The first of each image's copies and near-copies, [N].
        suspects: Pairs of a labelled row and its likelier class.
        is_final: Whether these labels are the run's result, in place of any trained heads' choices.
        index: The images' neighbours. It is None if training changes the features.
    """

    closest_labels: np.ndarray
    confidence: np.ndarray
    fits_nothing: np.ndarray
    originals: np.ndarray
    suspects: list[tuple[int, int]]
    is_final: bool
    index: NeighborIndex | None

    @classmethod
    def of(cls, model: ClassDiscovery, *, is_final: bool, has_fixed_features: bool) -> Self:
        return cls(
            closest_labels=model.closest_labels_,
            confidence=model.confidence_,
            fits_nothing=model.labels_ < 0,
            originals=model.originals_,
            suspects=model.suspects_,
            is_final=is_final,
            index=fitted_rows(model).index if has_fixed_features else None,
        )

    def packed(self) -> dict[str, Any]:
        """Turn it into tensors and plain values. Half precision is enough for the features."""
        index = None
        if self.index:
            features = self.index.features.astype(np.float16)
            index = _as_tensors(self.index.arrays() | {"features": features})
        return _as_tensors(vars(self)) | {"index": index}

    @classmethod
    def in_findings(cls, findings: dict[str, Any]) -> Self | None:
        """Unpack the fit among a checkpoint's `findings`, if the run made one."""
        if "fit" not in findings:
            return None
        fields = _as_arrays(findings["fit"])
        if fields["index"] is not None:
            arrays = _as_arrays(fields["index"])
            fields["index"] = NeighborIndex.from_arrays(unit_rows(arrays["features"]), arrays)
        return cls(**fields)


def tell_count(model: ClassDiscovery, num_unlabeled: int) -> None:
    """Log how many clusters a fitted `model` has found."""
    index = fitted_rows(model).index
    is_distinct = index.stand_ins == np.arange(len(index.stand_ins))
    if (is_distinct & ~index.is_voter & (model.labels_ >= 0)).any():
        log.info(
            "The pool is large, so it was thinned where it is dense. %d images shaped the classes, "
            "and the others follow their neighbours.",
            index.is_voter.sum(),
        )
    if model.open_pool and len(model.classes_):
        num_novel = int((model.labels_ >= len(model.classes_)).sum())
        log.info("%d of the %d unlabelled images look novel.", num_novel, num_unlabeled)
    count = model.count_
    if count:
        span = (
            f" {count.low} to {count.high} would fit about as well."
            if count.low < count.high
            else ""
        )
        log.info("The estimated number of clusters is %d.%s", count.best, span)
    elif model.num_novel_ != model.num_novel:
        log.warning(
            "Without copies and images that fit nothing, the pool fills only %d of %s clusters.",
            model.num_novel_,
            model.num_novel,
        )


def weakness_warning(model: ClassDiscovery) -> str | None:
    """Say so if the labels show that a fitted `model` had weak features."""
    accuracy = model.label_accuracy_
    if accuracy is None or accuracy >= WEAK_ACCURACY:
        return None
    return (
        f"These features are weak for your classes: the other labels predict only {accuracy:.0%} "
        "of the labels. Expect mixed clusters and an unsure count. Try another model, crop the "
        "images to what matters, or give more labels."
    )


def _as_tensors(fields: dict[str, Any]) -> dict[str, Any]:
    import torch

    return {
        name: torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
    }


def _as_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: x.numpy() if hasattr(x, "numpy") else x for name, x in fields.items()}
