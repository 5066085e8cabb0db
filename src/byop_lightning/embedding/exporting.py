"""A whole classifier, from pixels to classes, as one ONNX file.

Axes: N images, D features, A anchors, C classes.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.pretrained import LUMINANCE
from byop_lightning.utils.errors import InputError, require

MAX_DIFFERENCE = 0.02
"""The largest difference allowed between a probability of the ONNX file and of the network."""
RUNNER_UP_SHARPNESS = 10
"""The chance that the best class is wrong is shared out by a softmax of the scores times this."""


class KernelHead(nn.Module):
    """What `predict` does with a feature: whitening, a kernel regression and its calibration.

    Args:
        whitening: The linear map, [D, D].
        mean: What is subtracted after it, [D].
        anchors: Whitened unit vectors, [A, D].
        weights: They turn the kernel to the anchors into scores, [A, C].
        sharpness: That of the kernel.
        calibration: The weights of the lead's root, of the best score and of 1 in the log odds.
    """

    def __init__(
        self,
        *,
        whitening: np.ndarray,
        mean: np.ndarray,
        anchors: np.ndarray,
        weights: np.ndarray,
        sharpness: float,
        calibration: tuple[float, float, float],
    ) -> None:
        super().__init__()
        self.whitening = nn.Buffer(torch.tensor(whitening, dtype=torch.float32))
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32))
        self.anchors = nn.Buffer(torch.tensor(anchors, dtype=torch.float32))
        self.weights = nn.Buffer(torch.tensor(weights, dtype=torch.float32))
        self.sharpness = sharpness
        self.calibration = calibration

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [N, D] to probabilities [N, C], of which the highest is the confidence."""
        points = F.normalize(F.normalize(features) @ self.whitening - self.mean)
        scores = torch.exp(self.sharpness * (points @ self.anchors.T - 1)) @ self.weights
        best, second = F.pad(scores, (2, 0)).topk(2).values.split(1, dim=1)
        per_lead, per_score, constant = self.calibration
        confidence = torch.sigmoid(per_lead * (best - second).sqrt() + per_score * best + constant)
        is_best = torch.arange(scores.shape[1]) == scores.argmax(dim=1, keepdim=True)
        shares = (RUNNER_UP_SHARPNESS * scores).masked_fill(is_best, -1e4).softmax(dim=1)
        # Where the best class is likely wrong, no single other one is likelier.
        others = torch.minimum((1 - confidence) * shares, 0.999 * confidence)
        return torch.where(is_best, confidence, others)


class Columns(nn.Module):
    """Picks one of the outputs that an `Extractor` gives side by side."""

    def __init__(self, columns: slice) -> None:
        super().__init__()
        self.columns = columns

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs[:, self.columns]


class _FromPixels(nn.Module):
    def __init__(self, network: nn.Module, is_grey: bool) -> None:
        super().__init__()
        self.network = network
        self.is_grey = is_grey

    def forward(self, images: Tensor) -> Tensor:
        """Map uint8 `images` [N, side, side, 3] to probabilities [N, C]."""
        pixels = images.permute(0, 3, 1, 2).float()
        if self.is_grey:
            luminance = pixels.new_tensor(LUMINANCE)[:, None, None]
            pixels = (pixels * luminance).sum(dim=1, keepdim=True).round()
        return self.network(pixels / 255)


def write_onnx(network: nn.Module, file: Path, *, side: int, is_grey: bool) -> None:
    """Export a `network` that takes images in [0, 1], and check that the file gives its results."""
    import onnxruntime

    whole = _FromPixels(network, is_grey).requires_grad_(False).eval()
    # Smooth pictures, and another number of them for the check than for the export.
    coarse = torch.rand(3, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    images = (255 * F.interpolate(coarse, side, mode="bilinear")).byte().permute(0, 2, 3, 1)
    images = images.contiguous()
    try:
        with _quietly():
            torch.onnx.export(
                whole,
                (images[:2],),
                file,
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes={"images": {0: torch.export.Dim("N")}},
                external_data=False,
                verbose=False,
            )
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {"images": images.numpy()})
    except OSError:
        raise
    except Exception as error:  # The exporter and the runtime raise types of their own.
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise InputError(f"This model cannot be exported to ONNX ({reason}).") from error
    difference = np.median(abs(found - whole(images).numpy()).max(axis=1))
    require(
        difference < MAX_DIFFERENCE,
        "In ONNX this model gives other results, so it is not exported.",
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide what the exporter says about its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
