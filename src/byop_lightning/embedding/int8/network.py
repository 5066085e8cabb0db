"""The rewritten DINOv2 as a graph for one image, so that a feature depends on nothing else.

The layers' products are in 8 bits, and all between them is in float32. Attention in 8 bits would
save under a twentieth of the time, and add half as much error again.

Axes: T tokens, P patch tokens among them, C channels, H heads.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto

from byop_lightning.embedding.extractor import tokens_kept
from byop_lightning.embedding.int8.graph import Graph
from byop_lightning.embedding.int8.merging import merged
from byop_lightning.embedding.int8.rotation import MIDDLE_GREY
from byop_lightning.embedding.taps import Tap

IMAGE = "image"
NORMED_STEP = 4.5 / 127
"""A normalised and rotated token is about Gaussian, and is clipped at 4.5 deviations."""
MIDDLE = np.uint8(128)
GELU_ZERO = np.uint8(20)
MIN_LARGEST = 2.0
"""GELU is never below -0.17, which 20 of 255 levels cover once the largest stands for 2."""


class Network:
    """Lays out one pass. The other arguments are those of an `Extractor`.

    Args:
        weights: For each layer NAME, its `NAME.weight` in 8 bits, `NAME.scale` and `NAME.bias`.
        config: The model's.
    """

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        config: Any,
        side: int,
        taps: list[Tap],
        *,
        stops_early: bool,
        merging: str,
    ) -> None:
        self.weights = weights
        self.config = config
        self.side = side
        self.taps = {tap.depth: tap for tap in taps}
        self.stops_early = stops_early
        self.grid = side // config.patch_size
        self.kept = tokens_kept(merging, config.num_hidden_layers, self.grid**2)
        self.zero = MIDDLE if weights["patches.weight"].dtype == np.uint8 else np.int8(0)
        self.add = Graph()

    def graph(self) -> GraphProto:
        """Map the uint8 `IMAGE` [side, side, 3] to the outputs of an `Extractor`, side by side."""
        add = self.add
        last = max(self.taps) if self.stops_early else self.config.num_hidden_layers
        out = [add.constant(self.weights[f"out.{part}"]) for part in ("weight", "bias")]
        regions = next((add.constant(tap.regions()) for tap in self.taps.values()), "")
        bias = ""
        tokens = self._embedded()
        normed = self._normed(tokens)
        outputs = []
        for depth in range(1, last + 1):
            needs_patches = depth < last or depth in self.taps
            shares, update = self._attention(normed, bias, depth, needs_patches)
            tokens = add("Add", tokens if needs_patches else add.rows(tokens, 0, 1), update)
            if needs_patches and depth in self.kept:
                tokens, regions, bias = merged(add, tokens, regions, shares, self.kept[depth])
            tokens = add("Add", tokens, self._mlp(self._normed(tokens), depth))
            normed = self._normed(tokens)
            if depth in self.taps:
                read = add("Concat", add.rows(normed, 0, 1), self._means(normed, regions), axis=0)
                outputs.append(add("LpNormalization", add("Gemm", read, *out), axis=1, p=2))
        if not self.stops_early:
            outputs.append(add("Gemm", add.rows(normed, 0, 1), *out))
        width = self.config.hidden_size * (3 * len(self.taps) + (not self.stops_early))
        features = add("Reshape", add("Concat", *outputs, axis=0), [width])
        return add.finish(IMAGE, [self.side, self.side, 3], features, width)

    def _embedded(self) -> str:
        """Cut the image into patches, and turn them into the first tokens, [T, C]."""
        add = self.add
        size = self.config.patch_size
        image = add("Slice", IMAGE, [0, 0], [self.grid * size] * 2)
        strips = add("Reshape", image, [self.grid, size, self.grid, 3 * size])
        patches = add("Reshape", add("Transpose", strips, perm=[0, 2, 1, 3]), [self.grid**2, -1])
        projected = self._product(patches, "patches", 1.0, np.uint8(MIDDLE_GREY), has_bias=False)
        of_grey = self.weights["patches.bias"]
        return add("Add", add("Pad", projected, [len(of_grey) - self.grid**2, 0, 0, 0]), of_grey)

    def _normed(self, tokens: str) -> str:
        ones = np.ones(self.config.hidden_size)
        return self.add("LayerNormalization", tokens, ones, epsilon=self.config.layer_norm_eps)

    def _product(
        self,
        levels: str,
        layer: str,
        step: float = NORMED_STEP,
        zero: np.uint8 = MIDDLE,
        has_bias: bool = True,
    ) -> str:
        """Apply a `layer` to uint8 `levels`, which stand for (levels - zero) * step."""
        weight, scale, bias = (self.weights[f"{layer}.{x}"] for x in ("weight", "scale", "bias"))
        inputs = [levels, weight, step, scale, zero, self.zero, *[bias] * has_bias]
        return self.add("MatMulIntegerToFloat", *inputs)

    def _attention(
        self, normed: str, bias: str, depth: int, needs_patches: bool
    ) -> tuple[str, str]:
        """Return the shares of attention [H, T, T], and what it adds to the tokens, [T, C]."""
        add = self.add
        num_heads = self.config.num_attention_heads

        def by_head(levels: str, part: str, order: list[int]) -> str:
            projected = self._product(levels, f"{depth}.{part}")
            return add("Transpose", add("Reshape", projected, [0, num_heads, -1]), perm=order)

        levels = add("QuantizeLinear", normed, NORMED_STEP, MIDDLE)
        queries = by_head(levels if needs_patches else add.rows(levels, 0, 1), "queries", [1, 0, 2])
        logits = add("MatMul", queries, by_head(levels, "keys", [1, 2, 0]))
        logits = add("Mul", logits, (num_heads / self.config.hidden_size) ** 0.5)
        shares = add("Softmax", add("Add", logits, bias) if bias else logits)
        attended = add("MatMul", shares, by_head(levels, "values", [1, 0, 2]))
        attended = add("Reshape", add("Transpose", attended, perm=[1, 0, 2]), [0, -1])
        parts = (self.weights[f"{depth}.attended.{x}"] for x in ("weight", "scale", "bias"))
        weight, scale, offset = parts
        return shares, add("DynamicQuantizeMatMul", attended, weight, scale, self.zero, offset)

    def _mlp(self, normed: str, depth: int) -> str:
        add = self.add
        levels = add("QuantizeLinear", normed, NORMED_STEP, MIDDLE)
        hidden = self._product(levels, f"{depth}.up")
        if self.config.use_swiglu_ffn:
            gate = self._product(levels, f"{depth}.gate")
            hidden = add("Mul", hidden, add("Mul", gate, add("Sigmoid", gate)))
            largest = add("Max", add("ReduceMax", add("Abs", hidden), [1]), 1e-6)
            zero = MIDDLE
        else:
            hidden = add("Gelu", hidden)
            largest = add("Max", add("ReduceMax", hidden, [1]), MIN_LARGEST)
            zero = GELU_ZERO
        # A few tokens are far larger than the others here, so each has its own step.
        steps = add("Div", largest, float(255 - zero))
        flat = add("Reshape", steps, [-1])
        levels = add(
            "QuantizeLinear", hidden, flat, add("Expand", zero, add("Shape", flat)), axis=0
        )
        product = self._product(levels, f"{depth}.down", 1.0, zero, has_bias=False)
        return add("Add", add("Mul", product, steps), self.weights[f"{depth}.down.bias"])

    def _means(self, normed: str, regions: str) -> str:
        """Average the patch tokens over each of the `regions` [P, 2], [2, C]."""
        add = self.add
        patches = add.rows(normed, len(self.weights["patches.bias"]) - self.grid**2)
        return add("Gemm", add("LpNormalization", regions, axis=0, p=1), patches, transA=1)
