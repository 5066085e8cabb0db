"""A whole classifier, from pixels to classes, as one ONNX file.

Axes: N images, D features, A anchors, C classes.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, ModelProto, TensorProto, helper
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.int8.graph import OPSET, RUNTIME
from byop_lightning.embedding.int8.runtime import Int8Passes, session_of
from byop_lightning.embedding.pretrained import LUMINANCE
from byop_lightning.utils.errors import InputError, require

IMAGES = "images"
FEATURES = "features"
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
        # The anchors are a good part of the file, and need no more than half precision.
        self.anchors = nn.Buffer(torch.tensor(anchors, dtype=torch.float16))
        self.weights = nn.Buffer(torch.tensor(weights, dtype=torch.float32))
        self.sharpness = sharpness
        self.calibration = calibration

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [N, D] to probabilities [N, C], of which the highest is the confidence."""
        points = F.normalize(F.normalize(features) @ self.whitening - self.mean)
        cosines = F.linear(points, self.anchors.float())
        scores = torch.exp(self.sharpness * (cosines - 1)) @ self.weights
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


def write_onnx(
    network: nn.Module, file: Path, *, side: int, is_grey: bool, first: GraphProto | None = None
) -> None:
    """Export a classifier, and check that the file gives its results.

    Args:
        network: It takes images in [0, 1] or, after a `first` part, the outputs of that.
        first: The graph from one uint8 image to its features.
    """
    # Smooth pictures, and another number of them for the check than for the export.
    coarse = torch.rand(3, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    images = (255 * F.interpolate(coarse, side, mode="bilinear")).byte().permute(0, 2, 3, 1)
    images = images.contiguous()
    module = (network if first else _FromPixels(network, is_grey)).requires_grad_(False).eval()
    inputs = Int8Passes(first).start(list(images.numpy())) if first else images
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                (inputs[:2],),
                input_names=[FEATURES if first else IMAGES],
                output_names=["probabilities"],
                dynamic_shapes=[{0: torch.export.Dim("N")}],
                opset_version=OPSET,
                verbose=False,
            )
        assert program
        model = program.model_proto
        if first:
            _put_before(model, first, side)
        _remove_notes(model)
        onnx.save(model, file)
        (found,) = session_of(file).run(None, {IMAGES: images.numpy()})
    except OSError:
        raise
    except Exception as error:  # The exporter and the runtime raise types of their own.
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise InputError(f"This model cannot be exported to ONNX ({reason}).") from error
    difference = np.median(abs(found - module(inputs).numpy()).max(axis=1))
    require(
        difference < MAX_DIFFERENCE,
        "In ONNX this model gives other results, so it is not exported.",
    )


def _put_before(model: ModelProto, first: GraphProto, side: int) -> None:
    """Run the graph `first` on each image of a batch by itself, before the `model`."""
    scan = helper.make_node("Scan", [IMAGES], [FEATURES], body=first, num_scan_inputs=1)
    model.graph.node.insert(0, scan)
    images = helper.make_tensor_value_info(IMAGES, TensorProto.UINT8, ["N", side, side, 3])
    model.graph.input[0].CopyFrom(images)
    model.opset_import.append(helper.make_opsetid(RUNTIME, 1))


def _remove_notes(message: Any) -> None:
    """Remove the exporter's stack traces, at any depth. They hold the paths of this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(part)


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
