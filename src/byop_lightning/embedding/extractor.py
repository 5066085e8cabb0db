"""One pass of a frozen model, which gives several candidates for an image's feature.

DINOv2 also has a cheaper pass, which merges similar patches as in Token Merging (Bolya et al.,
2023). Every image keeps equally many tokens, so its feature does not depend on its batch.

Axes: B images, P patch tokens, K those that are kept, C channels, H heads, D the entries of
all outputs.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.extraction import NO_MERGING, POOLED
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.embedding.taps import Tap, state_in

_outputs: ContextVar[list[Tensor]] = ContextVar("outputs")
"""What the hooks have read in this thread's pass. Several threads share one model."""
SCHEDULES = {
    "light": {1 / 2: 7 / 16},
    "strong": {1 / 3: 10 / 16, 1 / 2: 6 / 16},
}
"""After each share of the blocks, the share of the patches that is left. Merging any earlier, or
down to fewer, moves the features much more for the arithmetic that it saves."""
ATTENTION_POWER = 0.7
"""A token's importance is attention ** ATTENTION_POWER * size ** (1 - ATTENTION_POWER)."""
SIZE_POWER = 0.85
"""A merged token attracts attention in proportion to its size to this power."""


class _ReadEnough(Exception):
    """Ends a pass after the last block that is needed."""


def can_merge(backbone: PretrainedBackbone) -> bool:
    """Whether the model is one that `merged_states` can run."""
    config = getattr(backbone.model, "config", None)
    return getattr(config, "model_type", None) == "dinov2"


def can_round(backbone: PretrainedBackbone) -> bool:
    """Whether the model has a pass in 8 bits."""
    config: Any = getattr(backbone.model, "config", None)
    is_dinov2 = getattr(config, "model_type", None) in ("dinov2", "dinov2_with_registers")
    return is_dinov2 and config.hidden_act == "gelu" and config.num_channels == 3


def widths_of(backbone: PretrainedBackbone, taps: list[Tap]) -> dict[str, int]:
    """Return the length of every output, in the order in which a pass reaches them."""
    inner = {name: tap.width for tap in taps for name in tap.outputs}
    return inner | {POOLED: backbone.feature_dim}


class Extractor(nn.Module):
    """A frozen copy of `backbone`, which maps images in [0, 1] to its outputs, side by side.

    Args:
        taps: Where to read inside the model.
        stops_early: Whether the pass ends at the last tap, without the model's own output.
        merging: How many patches to merge.
        dtype: What the model computes in.
    """

    def __init__(
        self,
        backbone: PretrainedBackbone,
        taps: list[Tap],
        *,
        stops_early: bool = False,
        merging: str = NO_MERGING,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        self.backbone.model.to(dtype)
        self.side = backbone.side
        self.merging = merging
        self.stops_early = stops_early
        self.taps = taps
        for tap in self.taps:
            self.register_buffer(f"regions_{tap.depth}", tap.regions())
            if merging == NO_MERGING:
                block = self.backbone.model.get_submodule(tap.module)
                block.register_forward_hook(partial(self._read, tap))
        if can_merge(backbone):
            _resize_positions_once(self.backbone.model, self.side)
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [B, 3, side, side] to float32 outputs, [B, D]."""
        is_merged = self.merging != NO_MERGING
        outputs = self._merged_pass(images) if is_merged else self._full_pass(images)
        return torch.cat(outputs, dim=1)

    def _full_pass(self, images: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        _outputs.set(outputs)
        with suppress(_ReadEnough):
            pooled = self.backbone(images)
            if not self.stops_early:
                outputs.append(pooled.float())
        return outputs

    def _read(self, tap: Tap, block: nn.Module, inputs: Any, output: Any) -> None:
        features = tap.read(self.backbone.model, state_in(output), self._regions_of(tap))
        _outputs.get().append(features)
        # An export cannot follow an exception. It drops the blocks whose results go unused.
        if self.stops_early and tap is self.taps[-1] and not torch.compiler.is_exporting():
            raise _ReadEnough

    def _merged_pass(self, images: Tensor) -> list[Tensor]:
        model = self.backbone.model
        taps = {tap.depth: tap for tap in self.taps}
        states = merged_states(
            model,
            self.backbone.pixels_of(images),
            self._regions_of(self.taps[0]).expand(images.shape[0], -1, -1),
            merging=self.merging,
            last_read=max(taps),
        )
        outputs = []
        for depth, (tokens, regions) in enumerate(states, start=1):
            if depth in taps:
                outputs.append(taps[depth].read(model, tokens, regions))
            if self.stops_early and depth == max(taps):
                return outputs
        return [*outputs, model.layernorm(tokens[:, 0]).float()]

    def _regions_of(self, tap: Tap) -> Tensor:
        return self.get_buffer(f"regions_{tap.depth}")


@torch.no_grad()
def _resize_positions_once(model: Any, side: int) -> None:
    """Resize DINOv2's position embeddings once, in place of in every pass."""
    embeddings = model.embeddings
    num_tokens = 1 + (side // model.config.patch_size) ** 2
    tokens = embeddings.cls_token.expand(1, num_tokens, -1)
    resized = embeddings.interpolate_pos_encoding(tokens, side, side)
    embeddings.position_embeddings = nn.Parameter(resized.clone())


def merge_tokens(
    tokens: Tensor, regions: Tensor, attention: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Keep `count` of the `tokens` [B, P, C], and average each other one into its nearest.

    A token is kept if it is worth much, and is unlike every token that is worth more.

    Args:
        regions: How many patches of each region a token stands for, all of them first, [B, P, 2].
        attention: What the class token pays to each, [B, P].

    Returns:
        The tokens that are left, [B, K, C], and their regions, [B, K, 2].
    """
    values = tokens.float()
    directions = F.normalize(values, dim=-1)
    distances = 1 - directions @ directions.transpose(1, 2)
    worth = attention**ATTENTION_POWER * regions[..., 0] ** (1 - ATTENTION_POWER)
    # The offset breaks ties, without which equal tokens would all be kept.
    rank = worth.argsort(dim=1).argsort(dim=1)
    is_worth_no_more = rank[:, None, :] <= rank[:, :, None]
    # No distance exceeds 2, so adding it rules a token out, and is quicker than a mask.
    oddness = (distances + 2 * is_worth_no_more).amin(dim=2)
    kept = (worth * oddness.square()).topk(count, dim=1).indices
    to_kept = distances.gather(1, kept[:, :, None].expand(-1, -1, distances.shape[2]))
    # Blank patches may be equally near to several, and are then shared between them.
    members = (to_kept == to_kept.amin(dim=1, keepdim=True)).float()
    members = members / members.sum(dim=1, keepdim=True)
    weights = F.normalize(members * worth[:, None, :], p=1, dim=2, eps=1e-30)
    return (weights @ values).to(tokens.dtype), members @ regions


def tokens_kept(merging: str, num_blocks: int, num_patches: int) -> dict[int, int]:
    """Return how many patch tokens are left after each block that merges."""
    return {
        max(1, round(depth * num_blocks)): max(1, round(share * num_patches))
        for depth, share in SCHEDULES.get(merging, {}).items()
    }


def merged_states(
    model: Any, pixels: Tensor, regions: Tensor, *, merging: str, last_read: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Run a `Dinov2Model` block by block, and yield its tokens with their `regions` [B, P, 2].

    Args:
        last_read: The deepest block whose patches are read. If that is not the last block, the last
            works out the class token alone.
    """
    blocks = model.encoder.layer
    counts = tokens_kept(merging, len(blocks), regions.shape[1])
    tokens = model.embeddings(pixels)
    bias = None
    for depth, block in enumerate(blocks, start=1):
        attention = block.attention
        normed = block.norm1(tokens)
        keys = _by_head(attention.k_proj(normed), model)
        values = _by_head(attention.v_proj(normed), model)
        if last_read < depth == len(blocks):
            tokens = tokens[:, :1]
            normed = normed[:, :1]
        queries = _by_head(attention.q_proj(normed), model)
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
        update = attention.o_proj(attended.transpose(1, 2).flatten(2))
        tokens = torch.addcmul(tokens, update, block.layer_scale1.lambda1)

        if depth in counts:
            paid = _attention_of_class_token(queries, keys, bias)
            patches, regions = merge_tokens(tokens[:, 1:], regions, paid, counts[depth])
            tokens = torch.cat([tokens[:, :1], patches], dim=1)
            log_sizes = F.pad(regions[..., 0].clamp_min(1e-6).log(), (1, 0))
            bias = (SIZE_POWER * log_sizes)[:, None, None, :].to(tokens.dtype)
        tokens = torch.addcmul(tokens, block.mlp(block.norm2(tokens)), block.layer_scale2.lambda1)
        yield tokens, regions


def _by_head(tokens: Tensor, model: Any) -> Tensor:
    """Turn [B, tokens, C] into [B, H, tokens, C / H]."""
    return tokens.unflatten(2, (model.config.num_attention_heads, -1)).transpose(1, 2)


def _attention_of_class_token(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    """Return the class token's attention to each patch, averaged over the heads, [B, P]."""
    logits = (queries[:, :, :1] @ keys.transpose(2, 3)).float() / keys.shape[-1] ** 0.5
    if bias is not None:
        logits = logits + bias
    return logits[:, :, 0, 1:].softmax(dim=-1).mean(dim=1)
