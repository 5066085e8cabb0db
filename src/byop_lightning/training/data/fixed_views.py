"""A few fixed views of each image, which pass through a backbone's frozen blocks only once.

Axes: N images, F fixed views, V views in a batch, B images in it, T tokens, C channels.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from byop_lightning.training.data.views import Views
from byop_lightning.training.networks.last_block import LastBlockBackbone
from byop_lightning.utils.blocks import spilling
from byop_lightning.utils.errors import require
from byop_lightning.utils.progress import tracked


class FixedViews(Views):
    """Draws each image's views from `count` that were made once, and gives their tokens.

    Args:
        views: Makes one view of an image.
        make_backbone: Gives the backbone as the stage starts with it.
        precision: What the frozen blocks compute in.
    """

    noise_width = 1
    _tokens: np.ndarray | None = None

    def __init__(
        self,
        views: Views,
        make_backbone: Callable[[], LastBlockBackbone],
        *,
        count: int,
        num_views: int = 2,
        seed: int = 0,
        precision: str = "float32",
    ) -> None:
        super().__init__(num_views)
        require(count >= num_views, f"fixed_views must be at least {num_views}, not {count}.")
        self.views = views
        self.make_backbone = make_backbone
        self.count = count
        self.seed = seed
        self.dtype = getattr(torch, precision)

    @torch.no_grad()
    def prepare(self, inputs: Tensor, unlabeled: np.ndarray) -> None:
        if self._tokens is not None:
            return
        with torch.random.fork_rng(devices=[]):
            backbone = self.make_backbone().eval()
        backbone.model.to(self.dtype)
        random = np.random.default_rng(self.seed)
        for row in tracked(range(len(inputs)), "Fixing views", len(inputs), "image"):
            noise = random.random((1, self.count, self.views.noise_width), np.float32)
            images = self.views(inputs, np.full(self.count, row), noise)[0]
            tokens = backbone.frozen_tokens(images.cpu())
            if self._tokens is None:
                self._tokens = spilling((len(inputs), *tokens.shape), np.float16)
            self._tokens[row] = tokens.half().numpy()

    def __call__(self, inputs: Tensor, index: np.ndarray, noise: np.ndarray) -> Tensor:
        """Return the tokens [V, B, T, C]. The views of an image are never the same one."""
        assert self._tokens is not None
        first = (noise[0, :, 0] * self.count).astype(int)
        start = (noise[-1, :, 0] * (self.count - 1)).astype(int)
        steps = 1 + (start + np.arange(self.num_views - 1)[:, None]) % max(1, self.count - 1)
        chosen = np.vstack([first, (first + steps) % self.count])
        tokens = torch.from_numpy(self._tokens[index, chosen])
        return tokens.to(self.device or inputs.device, self.dtype)
