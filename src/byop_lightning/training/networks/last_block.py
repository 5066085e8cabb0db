"""DINOv2's last block, which trains on what the frozen blocks before it gave.

Axes: N images, T tokens, C channels, H heads, E = C / H.
"""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from byop_lightning.embedding.extractor import can_merge
from byop_lightning.embedding.pretrained import PretrainedBackbone


class LastBlockBackbone(PretrainedBackbone):
    """Wraps a pretrained model that also takes the output of its `frozen_tokens`, [N, T, C].

    Args:
        lr_scale: The learning rate, as a share of the heads'. `"auto"` is 1, as SimGCD's authors
            have it. DINOv2 multiplies its last block's branches by about 6, and that rate erases
            its features. So it gets 0.001, and SimGCD's prototypes make up for it with 30.
        name: Like the other arguments, as in `PretrainedBackbone`.
    """

    def __init__(
        self,
        name: str,
        side: int | str = "auto",
        lr_scale: float | Literal["auto"] = 0.01,
        architecture: str | None = None,
        crop: bool = False,
    ) -> None:
        super().__init__(name, side, 1.0 if lr_scale == "auto" else lr_scale, architecture, crop)
        self._given_lr_scale = lr_scale
        if lr_scale == "auto" and self.takes_tokens:
            self.lr_scale = 0.001
            self.prototype_lr_scale = 30.0

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, named = super().arguments()
        return positional, named | {"lr_scale": self._given_lr_scale}

    @property
    def takes_tokens(self) -> bool:
        """Whether the model is a DINOv2. Any other trains on its images alone."""
        return can_merge(self)

    def frozen_tokens(self, images: Tensor) -> Tensor:
        """Run all blocks but the last on `images` in [0, 1], and return [N, T, C]."""
        tokens = self.model.embeddings(self.pixels_of(images))
        for block in self.model.encoder.layer[:-1]:
            tokens = block(tokens)
        return tokens

    def forward(self, images: Tensor) -> Tensor:
        return self._from_tokens(images) if images.dim() == 3 else super().forward(images)

    def _from_tokens(self, tokens: Tensor) -> Tensor:
        """Work out the class token alone, [N, C].

        It is the only query. So it is carried back through the keys' weights, and the values'
        weights follow the attention. No patch is then projected, which saves nearly all the work.
        """
        block = self.model.encoder.layer[-1]
        attention = block.attention
        norm = block.norm1
        by_head = (self.model.config.num_attention_heads, -1)
        # The norm's own weights are applied on the small side, so the patches need no gradient.
        plain = F.layer_norm(tokens, norm.normalized_shape, eps=norm.eps)
        token = tokens[:, 0].float()

        queries = attention.q_proj(norm(token)).unflatten(1, by_head)
        key_weights = attention.k_proj.weight.unflatten(0, by_head)
        probes = torch.einsum("nhe,hec->nhc", queries, key_weights) * norm.weight
        # The biases add the same to every patch's logit, so the softmax does without them.
        logits = probes.to(plain.dtype) @ plain.transpose(1, 2) / queries.shape[-1] ** 0.5
        attended = (logits.softmax(dim=-1).to(plain.dtype) @ plain) * norm.weight + norm.bias
        value_weights = attention.v_proj.weight.unflatten(0, by_head)
        values = torch.einsum("nhc,hec->nhe", attended, value_weights).flatten(1)
        if attention.v_proj.bias is not None:
            values = (
                values + attention.v_proj.bias + 0 * attention.k_proj.bias
            )  # DDP wants it used.

        token = token + block.layer_scale1(attention.o_proj(values))
        token = token + block.layer_scale2(block.mlp(block.norm2(token)))
        return self.model.layernorm(token)
