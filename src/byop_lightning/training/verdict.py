"""What `ClassDiscovery` says of a run's images, in a form that a checkpoint can hold.

Axes: N images, the labelled ones first.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.preprocessing import normalize

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.clustering.reference import Reference
from byop_lightning.utils.blocks import by_blocks


@dataclass
class Verdict:
    """The results of a fit, as `ClassDiscovery` names them.

    Attributes:
        closest_labels: [N].
        confidence: [N].
        fits_nothing: [N].
        originals: [N].
        suspects: Pairs of a row and its likelier class.
        is_final: Whether these labels are the run's result, in place of the heads' choices.
        reference: What judges new images. None if training changes the features.
    """

    closest_labels: np.ndarray
    confidence: np.ndarray
    fits_nothing: np.ndarray
    originals: np.ndarray
    suspects: list[tuple[int, int]]
    is_final: bool
    reference: Reference | None

    @classmethod
    def of(cls, model: ClassDiscovery, is_final: bool, has_fixed_features: bool) -> "Verdict":
        rows = model.closest_labels_, model.confidence_, model.labels_ < 0, model.originals_
        reference = model._reference if has_fixed_features else None
        return cls(*rows, model.suspects_, is_final, reference)

    def packed(self) -> dict[str, Any]:
        """Turn it into tensors and plain values. Half precision is enough for the features."""
        reference = self.reference
        if reference is None:
            return _as_tensors(vars(self))
        halved = replace(reference, features=_halved(reference.features))
        return _as_tensors(vars(self) | {"reference": _as_tensors(vars(halved))})

    @classmethod
    def among(cls, findings: dict[str, Any]) -> "Verdict | None":
        """Unpack the verdict of a run's `findings`. Those of format 1 have none."""
        if "verdict" not in findings:
            return None
        fields = _as_arrays(findings["verdict"])
        if fields["reference"] is not None:
            fields["reference"] = reference = Reference(**_as_arrays(fields["reference"]))
            stored = reference.features
            reference.features = by_blocks(
                lambda part: normalize(stored[part].astype(np.float32)), len(stored), may_spill=True
            )
        return cls(**fields)


def _halved(features: np.ndarray) -> np.ndarray:
    return torch.from_numpy(features).half().numpy()


def _as_tensors(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        k: torch.from_numpy(np.ascontiguousarray(v)) if isinstance(v, np.ndarray) else v
        for k, v in fields.items()
    }


def _as_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: v.numpy() if isinstance(v, torch.Tensor) else v for k, v in fields.items()}
