"""Rewriting DINOv2, exactly and with no calibration, so that 8 bits are enough for it.

A few of its channels are far larger than the others, and would take up all of the 8 bits. A
rotation spreads them over all channels, and folds into the weights (QuaRot; Ashkboos et al., 2024).
Ours leaves the direction of the mean alone, and so commutes with a plain layer norm. The norms'
scales and LayerScale fold into their neighbours too.

Axes: I inputs, O outputs, C channels, T tokens.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from scipy.stats import ortho_group
from torch import Tensor, nn

from byop_lightning.embedding.pretrained import PretrainedBackbone

MIDDLE_GREY = 128


class Linear(NamedTuple):
    """Maps a row x to x @ weight + bias."""

    weight: Tensor
    """[I, O]."""
    bias: Tensor
    """[O], or one for each token, [T, O]."""

    def after(self, other: "Linear") -> "Linear":
        return Linear(other.weight @ self.weight, other.bias @ self.weight + self.bias)

    def times(self, matrix: Tensor) -> "Linear":
        return Linear(self.weight @ matrix, self.bias @ matrix)


def rotated_layers(backbone: PretrainedBackbone) -> Iterator[tuple[str, Linear]]:
    """Yield every linear layer of the rewritten network, by its name.

    `patches` takes a patch's pixels from 0 to 255, less the middle grey. The layers of a block take
    normalised tokens. `out` turns a normalised token back into the model's own.
    """
    model = backbone.model
    width = model.config.hidden_size
    num_heads = model.config.num_attention_heads
    stream = _rotation_about_mean(width)
    of_head = ortho_group.rvs(width // num_heads, random_state=1)
    values = torch.tensor(block_diag(*[of_head] * num_heads), dtype=torch.float32)

    def reading(norm: nn.LayerNorm) -> Linear:
        return Linear(stream.T * norm.weight, norm.bias)

    def writing(layer: nn.Linear, layer_scale: Any) -> Linear:
        return _linear_of(layer).times(layer_scale.lambda1[:, None] * stream)

    yield "patches", _patch_layer(backbone).times(stream)
    for depth, block in enumerate(model.encoder.layer, start=1):
        attention = block.attention
        normed = reading(block.norm1)
        yield f"{depth}.queries", _linear_of(attention.q_proj).after(normed)
        yield f"{depth}.keys", _linear_of(attention.k_proj).after(normed)
        yield f"{depth}.values", _linear_of(attention.v_proj).after(normed).times(values)
        output = writing(attention.o_proj, block.layer_scale1)
        yield f"{depth}.attended", output._replace(weight=values.T @ output.weight)
        mlp = block.mlp
        is_gated = model.config.use_swiglu_ffn
        normed = reading(block.norm2)
        if is_gated:
            yield f"{depth}.gate", _linear_of(mlp.gate_proj).after(normed)
        yield f"{depth}.up", _linear_of(mlp.up_proj if is_gated else mlp.fc1).after(normed)
        yield f"{depth}.down", writing(mlp.down_proj if is_gated else mlp.fc2, block.layer_scale2)
    yield "out", reading(model.layernorm)


def _rotation_about_mean(width: int) -> Tensor:
    """Return a random orthogonal matrix that maps a row of ones to itself, [C, C]."""
    basis, _ = np.linalg.qr(np.c_[np.ones(width), np.eye(width)[:, 1:]])
    rotation = basis @ block_diag(1, ortho_group.rvs(width - 1, random_state=0)) @ basis.T
    return torch.tensor(rotation, dtype=torch.float32)


def _linear_of(layer: nn.Linear) -> Linear:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return Linear(layer.weight.T, bias)


def _patch_layer(backbone: PretrainedBackbone) -> Linear:
    """Fold the standardisation into the patches' projection, and all else into its bias.

    The bias is what a grey image gives: the class token, any registers, and the positions.
    """
    embeddings = backbone.model.embeddings
    by_channel = (
        embeddings.patch_embeddings.projection.weight / backbone.std.reshape(-1, 1, 1) / 255
    )
    by_pixel = by_channel[:, np.argsort(backbone.order)].permute(2, 3, 1, 0)
    grey = torch.full((1, 3, backbone.side, backbone.side), MIDDLE_GREY / 255)
    was_training = embeddings.training
    tokens = embeddings.eval()(backbone.pixels_of(grey))[0]
    embeddings.train(was_training)
    return Linear(by_pixel.flatten(0, 2), tokens)
