"""Rounding DINOv2's weights to 8 bits, and running its graph with an image on each core."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, TensorProto
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from byop_lightning.embedding.int8.graph import Graph, model_of
from byop_lightning.embedding.int8.network import IMAGE, MIDDLE
from byop_lightning.embedding.int8.rotation import rotated_layers
from byop_lightning.embedding.passes import Passes
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.utils.storage import replacing

Weights = dict[str, np.ndarray]


def session_of(model: bytes | Path) -> Any:
    """Load an ONNX `model` for one thread at a call. Several threads may call it at once."""
    # Left to itself, ONNX Runtime reports its use to its makers, from its import on.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def rounded_weights(backbone: PretrainedBackbone, file: Path) -> Weights:
    """Return the rewritten layers, rounded by output channel. They are kept in a cache's `file`."""
    with suppress(OSError, SafetensorError):
        return load_file(file)
    weights = {}
    with torch.no_grad():
        for name, layer in rotated_layers(backbone):
            weight = layer.weight.contiguous().numpy()
            scale = abs(weight).max(axis=0).clip(1e-20) / 127
            # The last layer sees a few tokens only, and so stays in float32.
            rounded = weight if name == "out" else np.rint(weight / scale).astype(np.int8)
            weights[f"{name}.weight"] = rounded
            weights[f"{name}.scale"] = scale
            weights[f"{name}.bias"] = layer.bias.contiguous().numpy()
    with replacing(file) as draft:
        save_file(weights, draft)
    return weights


def unsigned(weights: Weights) -> Weights:
    """Shift the `weights` into uint8. Their products are the same, and exact on any processor."""
    return {
        name: array.view(np.uint8) + MIDDLE if array.dtype == np.int8 else array
        for name, array in weights.items()
    }


@cache
def saturates() -> bool:
    """Whether products of uint8 and int8 overflow here, as they do on an x86 without VNNI."""
    size = 64
    add = Graph()
    product = add("MatMulInteger", IMAGE, np.full((size, size), 127, np.int8))
    largest = add("Reshape", add("Cast", product, to=TensorProto.FLOAT), [-1])
    graph = add.finish(IMAGE, [size, size], largest, size**2)
    session = session_of(model_of(graph).SerializeToString())
    (found,) = session.run(None, {IMAGE: np.full((size, size), 255, np.uint8)})
    return bool((found != size * 255 * 127).any())


class Int8Passes(Passes):
    """Embeds rows with the `graph` of one image, on the CPU."""

    device = torch.device("cpu")
    rows_per_pass = 16
    """So many are written to the cache at once."""

    def __init__(self, graph: GraphProto) -> None:
        self._session = session_of(model_of(graph).SerializeToString())

    def start(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        features = [self._session.run(None, {IMAGE: image})[0] for image in pixels]
        return torch.from_numpy(np.array(features))
