"""One pass of a frozen model, which gives several candidates for an image's feature.

Axes: B images, P patches, D the entries of all outputs, side by side.
"""

import copy
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from byop_lightning.embedding.merging import merged_states
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.embedding.taps import Tap, state_in
from byop_lightning.utils.extraction import NO_MERGING, POOLED

_outputs: ContextVar[list[Tensor]] = ContextVar("outputs")
"""What the hooks have read in this thread's pass. Several threads share one model."""


class _ReadEnough(Exception):
    """Ends a pass after the last block that is needed."""


def can_merge(backbone: PretrainedBackbone) -> bool:
    """Whether the model is one that `merged_states` can run."""
    config = getattr(backbone.model, "config", None)
    return getattr(config, "model_type", None) == "dinov2"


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
    """Give DINOv2 its position embeddings at this size. It would resize them in every pass."""
    embeddings = model.embeddings
    num_tokens = 1 + (side // model.config.patch_size) ** 2
    tokens = embeddings.cls_token.expand(1, num_tokens, -1)
    resized = embeddings.interpolate_pos_encoding(tokens, side, side)
    embeddings.position_embeddings = nn.Parameter(resized.clone())
