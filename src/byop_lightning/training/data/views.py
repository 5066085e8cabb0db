"""The views of a stage's images: augmented pixels, neighbours' features, or a few fixed views.

Views are a function of uniform noise that the loader draws, so they are the same on any number of
ranks and after a resume.

Axes: N images, F fixed views, V views in a batch, B images in it, T tokens, C channels.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from byop_lightning.clustering.neighbors import centered, nearest_of_each, searching_on
from byop_lightning.training.data.augmentation import (
    jitter_colors,
    luminance,
    on_device,
    resample,
)
from byop_lightning.training.networks.last_block import LastBlockBackbone
from byop_lightning.utils.blocks import spilling
from byop_lightning.utils.errors import require
from byop_lightning.utils.logs import tracked

_CROP_ATTEMPTS = 10


class Views:
    """The base of all views. A subclass sets `noise_width` and writes `__call__`.

    Attributes:
        device: Where the views are made. With None, that is where the inputs lie.
    """

    noise_width: int
    device: torch.device | None = None

    def __init__(self, num_views: int = 2) -> None:
        require(num_views >= 1, f"num_views must be at least 1, not {num_views}.")
        self.num_views = num_views

    def prepare(self, inputs: Tensor, unlabeled: np.ndarray) -> None:
        """See the training set once, with the places of the unlabelled images that take part."""

    def __call__(self, inputs: Tensor, index: np.ndarray, noise: np.ndarray) -> Tensor:
        """Views [V, B, ...] of `inputs[index]`, from `noise` [V, B, noise_width] in [0, 1)."""
        raise NotImplementedError

    def take(self, inputs: Tensor, rows: np.ndarray) -> Tensor:
        """Bring `inputs[rows]` to the device. A set that does not fit there stays on the host."""
        chosen = inputs.index_select(0, on_device(rows, inputs))
        return chosen.to(self.device or inputs.device, non_blocking=True)


class ImageViews(Views):
    """A crop, a flip, colour jitter and greyscale, drawn for each image and view.

    Args:
        padding: The crop shifts the image by up to this many pixels.
        reflect: Fill the gap with the mirrored image, not with black.
        min_area: If set, half of the crops are resized crops of at least this share of the area.
        crop_share: If set, every crop is a square with this share of the side, in place of those.
        scale: If set, every crop is a resized crop, and is shrunk to this share of the image's
            side. A network's work falls with its square.
        flip: Mirror half of the images.
        jitter_odds: The probability of colour jitter.
        jitter: Its strength in brightness, contrast, saturation and hue.
        grey_odds: The probability of greyscale.
    """

    noise_width = 14 + 2 * _CROP_ATTEMPTS

    def __init__(
        self,
        num_views: int = 2,
        padding: int = 4,
        reflect: bool = False,
        min_area: float | None = 0.8,
        flip: bool = True,
        jitter_odds: float = 0.5,
        jitter: tuple[float, float, float, float] = (0.3, 0.3, 0.15, 0.1),
        grey_odds: float = 0.1,
        crop_share: float | None = None,
        scale: float | None = None,
    ) -> None:
        super().__init__(num_views)
        require(
            scale is None or 0 < scale <= 1,
            f"augment.scale must be above 0 and at most 1, not {scale}.",
        )
        self.padding = padding
        self.reflect = reflect
        self.min_area = min_area
        self.crop_share = crop_share
        self.scale = scale
        self.flip = flip
        self.jitter_odds = jitter_odds
        self.jitter = np.array(jitter)
        self.grey_odds = grey_odds

    def view_side(self, image_side: int) -> int:
        return image_side if self.scale is None else math.ceil(self.scale * image_side)

    def __call__(self, inputs: Tensor, index: np.ndarray, noise: np.ndarray) -> Tensor:
        noise = noise.reshape(-1, self.noise_width)
        coins, corner, factors, order, attempts = np.split(noise, [4, 6, 10, 14], axis=1)
        resized, flipped, jittered, greyed = coins.T
        images = self.take(inputs, np.tile(index, self.num_views))

        side = images.shape[-1]
        grids = self._shifted_grids(corner, side)
        if self.scale is not None:
            grids = self._resized_grids(corner, attempts, side, new_side=self.view_side(side))
        elif self.crop_share is not None:
            size = self.crop_share * side
            within = np.clip((np.arange(side) + 0.5) * self.crop_share - 0.5, 0, size - 1)
            grids = corner[..., None] * (side - size) + within
        elif self.min_area is not None:
            crops = self._resized_grids(corner, attempts, side, new_side=side)
            grids = np.where(resized[:, None, None] < 0.5, crops, grids)
        rows = grids[:, 0]
        columns = grids[:, 1]
        if self.flip:
            columns = np.where(flipped[:, None] < 0.5, columns[:, ::-1], columns)
        images = resample(images, rows, columns).div_(255)

        due = np.flatnonzero(jittered < self.jitter_odds)
        if len(due):
            chosen = on_device(due, images)
            strengths = [1, 1, 1, 0] + (2 * factors[due] - 1) * self.jitter
            changed = jitter_colors(images.index_select(0, chosen), strengths, order[due].argsort())
            images.index_copy_(0, chosen, changed)
        due = np.flatnonzero(greyed < self.grey_odds)
        if len(due):
            chosen = on_device(due, images)
            images[chosen] = luminance(images.index_select(0, chosen))
        return images.unflatten(0, (self.num_views, -1))

    def _shifted_grids(self, corner: np.ndarray, side: int) -> np.ndarray:
        """The source rows and columns [N, 2, side] of a crop after padding."""
        shifts = np.floor(corner * (2 * self.padding + 1)) - self.padding
        grids = shifts[..., None] + np.arange(side)
        return side - 1 - np.abs(side - 1 - np.abs(grids)) if self.reflect else grids

    def _resized_grids(
        self, corner: np.ndarray, attempts: np.ndarray, side: int, new_side: int
    ) -> np.ndarray:
        """Make RandomResizedCrop's sampling grids: the first crop that fits, or the whole."""
        min_area = 1.0 if self.min_area is None else self.min_area
        areas = side**2 * (min_area + (1 - min_area) * attempts[:, :_CROP_ATTEMPTS])
        aspects = np.exp((2 * attempts[:, _CROP_ATTEMPTS:] - 1) * math.log(4 / 3))
        sizes = np.sqrt(np.stack([areas / aspects, areas * aspects], axis=-1)).round()
        sizes = np.pad(sizes, ((0, 0), (0, 1), (0, 0)), constant_values=side)
        first_fit = ((sizes > 0) & (sizes <= side)).all(axis=-1).argmax(axis=1)
        size = sizes[np.arange(len(sizes)), first_fit][..., None]
        start = np.floor(corner[..., None] * (side - size + 1))
        return start + np.clip((np.arange(new_side) + 0.5) * size / new_side - 0.5, 0, size - 1)


class NeighborViews(Views):
    """Views of cached features. After the first, an unlabelled image's view is a near neighbour.

    Args:
        neighbors: The neighbour is drawn from this many.
        dropout: The share of each view's entries that fall back to their mean.
    """

    def __init__(self, num_views: int = 2, neighbors: int = 10, dropout: float = 0.1) -> None:
        super().__init__(num_views)
        require(neighbors >= 1, f"neighbor_views.neighbors must be at least 1, not {neighbors}.")
        require(
            0 <= dropout < 1,
            f"neighbor_views.dropout must be at least 0 and below 1, not {dropout}.",
        )
        self.neighbors = neighbors
        self.dropout = dropout

    def prepare(self, inputs: Tensor, unlabeled: np.ndarray) -> None:
        require(inputs.dim() == 2, "NeighborViews needs cached features. Use recipe=frozen.")
        self.noise_width = 1 + inputs.shape[1]
        self.mean = inputs.mean(dim=0).to(self.device or inputs.device)
        count = max(1, min(self.neighbors, len(unlabeled) - 1))
        self.partners = np.arange(len(inputs))[:, None].repeat(count, axis=1)
        if len(unlabeled) > 1:
            points = centered(inputs.cpu().numpy()[unlabeled])
            with searching_on(str(self.mean.device)):
                nearest = nearest_of_each(points, count)
            self.partners[unlabeled] = unlabeled[nearest]

    def __call__(self, inputs: Tensor, index: np.ndarray, noise: np.ndarray) -> Tensor:
        rows = self.partners[index, (noise[..., 0] * self.partners.shape[1]).astype(int)]
        rows[0] = index
        features = self.take(inputs, rows.ravel()).view(*rows.shape, -1)
        scales = (noise[..., 1:] >= self.dropout) * np.float32(1 / (1 - self.dropout))
        return torch.addcmul(self.mean, features - self.mean, on_device(scales, features))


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
