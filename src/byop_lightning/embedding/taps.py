"""Places inside a model where its state can be read, and the features that are read there.

Axes: B images, T tokens, P patches, C channels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.pretrained import PretrainedBackbone

DEPTHS = (3 / 6, 4 / 6, 5 / 6)
"""The shares of a model's blocks after which it is read. Earlier ones see only edges and colour."""


@dataclass(frozen=True, kw_only=True)
class Tap:
    """A block whose output is a square of patches, after any class tokens.

    Attributes:
        depth: Its number among the blocks, from 1.
        module: Its name in the model.
        norm: The name of the layer norm that the model applies at its end, if that fits here.
        is_channels_first: Whether it gives maps [B, C, height, width], as a convolution does.
        grid: How many patches lie along a side.
        width: The number of channels, C.
        has_token: Whether a class token comes first.
    """

    depth: int
    module: str
    norm: str | None
    is_channels_first: bool
    grid: int
    width: int
    has_token: bool

    @property
    def outputs(self) -> list[str]:
        """The names of the features that `read` gives."""
        parts = ["token", "patches", "center"] if self.has_token else ["patches", "center"]
        return [f"{part}_{self.depth}" for part in parts]

    def regions(self) -> Tensor:
        """Mark all patches, and those in the middle half of each side, [P, 2]."""
        margin = (self.grid + 1) // 4
        center = torch.zeros(self.grid, self.grid)
        center[margin : self.grid - margin, margin : self.grid - margin] = 1
        return torch.stack([torch.ones(self.grid**2), center.flatten()], dim=1)

    def read(self, model: nn.Module, state: Tensor, regions: Tensor) -> Tensor:
        """Return the `outputs` at unit length, side by side, [B, outputs * C].

        Args:
            state: What the block gave.
            regions: How many patches of each region a token stands for, [P, 2] or [B, P, 2].
        """
        if self.is_channels_first:
            tokens = state.flatten(2).transpose(1, 2)
        elif self.norm:
            tokens = model.get_submodule(self.norm)(state.flatten(1, -2))
        else:
            tokens = F.layer_norm(state.flatten(1, -2), [self.width])
        tokens = tokens.float()
        features = regions.transpose(-1, -2) @ tokens[:, -regions.shape[-2] :]
        if self.has_token:
            features = torch.cat([tokens[:, :1], features], dim=1)
        return F.normalize(features, dim=-1).flatten(1)


def state_in(output: Any) -> Any:
    """Return the state among what a block gives, since some add their attention."""
    return output[0] if isinstance(output, tuple | list) else output


def find_taps(backbone: PretrainedBackbone) -> list[Tap]:
    """Run `backbone` once, and list its taps in order. An unusual model may have none."""
    blocks = _block_names(backbone)
    depths = sorted({math.ceil(share * len(blocks) - 1e-9) for share in DEPTHS} - {0})
    states: dict[int, list[Any]] = {depth: [] for depth in depths}

    def noting(depth: int) -> Callable[..., None]:
        return lambda module, inputs, output: states[depth].append(state_in(output))

    hooks = [
        backbone.model.get_submodule(blocks[depth - 1]).register_forward_hook(noting(depth))
        for depth in depths
    ]
    was_training = backbone.training
    try:
        with torch.no_grad():
            backbone.eval()(torch.zeros(1, 3, backbone.side, backbone.side))
    finally:
        backbone.train(was_training)
        for hook in hooks:
            hook.remove()

    taps = []
    for depth in depths:
        is_tensor = len(states[depth]) == 1 and isinstance(states[depth][0], Tensor)
        tap = _tap_of(backbone, blocks, depth, states[depth][0].shape) if is_tensor else None
        if tap:
            taps.append(tap)
    return taps


def _block_names(backbone: PretrainedBackbone) -> list[str]:
    """Name a transformer's blocks, or the modules that end a convolutional network's stages."""
    modules = dict(backbone.model.named_modules())
    for name, module in modules.items():
        stages = getattr(module, "feature_info", None)  # timm lists them itself.
        if isinstance(stages, list) and len(stages) > 1:
            names = [f"{name}.{stage['module']}".lstrip(".") for stage in stages]
            if all(each in modules for each in names):
                return names
    sizes = {
        name: sum(parameter.numel() for parameter in module.parameters())
        for name, module in modules.items()
        if isinstance(module, nn.ModuleList | nn.Sequential)
    }
    if not sizes:
        return []
    largest = max(sizes, key=lambda name: sizes[name])
    return [f"{largest}.{name}".lstrip(".") for name, _ in modules[largest].named_children()]


def _tap_of(
    backbone: PretrainedBackbone, blocks: list[str], depth: int, shape: torch.Size
) -> Tap | None:
    """Work out how a block lays out its state, from the `shape` that it has for one image."""
    if shape[0] != 1 or len(shape) not in (3, 4):
        return None
    is_channels_first = len(shape) == 4 and shape[2] == shape[3]
    if len(shape) == 4 and not is_channels_first and shape[1] != shape[2]:
        return None
    width = shape[1] if is_channels_first else shape[-1]
    num_tokens = shape.numel() // width
    grid = math.isqrt(num_tokens)
    return Tap(
        depth=depth,
        module=blocks[depth - 1],
        norm=_final_norm(backbone.model, blocks[-1], width),
        is_channels_first=is_channels_first,
        grid=grid,
        width=width,
        has_token=num_tokens > grid**2,
    )


def _final_norm(model: nn.Module, last_block: str, width: int) -> str | None:
    """Name the first layer norm after the `last_block`, if it takes `width` channels."""
    modules = list(model.named_modules())
    position = [name for name, _ in modules].index(last_block)
    for name, module in modules[position + 1 :]:
        if isinstance(module, nn.LayerNorm) and not name.startswith(f"{last_block}."):
            is_for_maps = "2d" in type(module).__name__
            return name if module.normalized_shape == (width,) and not is_for_maps else None
    return None
