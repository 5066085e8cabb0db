"""Image augmentations for a whole batch, with parameters of its own for each image.

Images are floats in [0, 1], [N, channels, height, width]. Parameters are numpy arrays on the host,
so choosing between branches never waits for the device.
"""

import numpy as np
import torch
from torch import Tensor

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_LUMA = (0.2989, 0.587, 0.114)


def on_device(values: np.ndarray, like: Tensor) -> Tensor:
    dtype = np.float32 if values.dtype.kind == "f" else values.dtype
    # An Apple GPU would read the array later, when it may have been freed.
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    return tensor.to(like.device, non_blocking=like.is_cuda)


def resample(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Read each image on a grid, bilinearly: this is any crop, resize, shift or flip.

    Args:
        images: [N, channels, height, width], of any dtype.
        rows: The source row of each output row, [N, height]. Outside the image, pixels are 0.
        columns: The same for columns, [N, width].
    """

    def weights(positions: np.ndarray, size: int) -> Tensor:
        grid = torch.arange(size, device=images.device, dtype=torch.float32)
        return (on_device(positions, images)[..., None] - grid).abs_().neg_().add_(1).clamp_min_(0)

    count, channels, height, width = images.shape
    stacked = images.reshape(count, channels * height, width).float()
    stacked = torch.bmm(stacked, weights(columns, width).transpose(1, 2))
    return weights(rows, height)[:, None] @ stacked.view(count, channels, height, -1)


def luminance(images: Tensor) -> Tensor:
    """[N, channels, height, width] to [N, 1, height, width]."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def jitter_colors(images: Tensor, factors: np.ndarray, order: np.ndarray) -> Tensor:
    """torchvision's ColorJitter.

    Args:
        factors: Of brightness, contrast and saturation, then the shift of hue, [N, 4].
        order: The order in which each image takes the four, [N, 4].
    """
    # Brightness, contrast and saturation are one formula with different weights, so all images
    # take their next one together. Hue fits in between, for the images whose turn it is.
    blends = order[order != HUE].reshape(-1, 3)
    for turn in range(4):
        due = np.flatnonzero(order[:, turn] == HUE)
        if len(due) and images.shape[1] == 3:
            chosen = on_device(due, images)
            shifted = shift_hue(images.index_select(0, chosen), factors[due, HUE])
            images = images.index_copy_(0, chosen, shifted)
        if turn < 3:
            kinds = blends[:, turn]
            images = _blend(images, kinds, factors[np.arange(len(kinds)), kinds])
    return images


def _blend(images: Tensor, kinds: np.ndarray, factors: np.ndarray) -> Tensor:
    rest = 1 - factors
    weights = np.stack([factors, rest * (kinds == SATURATION), rest * (kinds == CONTRAST)])
    own, of_grey, of_mean = on_device(weights, images)[..., None, None, None]
    grey = luminance(images)
    other = (grey * of_grey).add_(grey.mean(dim=(2, 3), keepdim=True) * of_mean)
    return images.mul_(own).add_(other).clamp_(0, 1)


def shift_hue(images: Tensor, shifts: np.ndarray) -> Tensor:
    """Turn each image's hue by `shifts` [N] of the colour circle."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    least = images.amin(dim=1, keepdim=True)
    chroma = value - least
    # Along the colour hexagon, the way from red is 1 - r + g + b sectors long, with the channels
    # scaled to span [0, 1]. It runs backwards when there is more blue than green.
    way = (green - red).add_(blue - least).div_(chroma.clamp_min(1e-12)).add_(1)
    sector = way.copysign_(green - blue)
    # A channel is full within one sector of its own hue, and has faded out at two.
    offsets = on_device(6 * shifts[:, None] - np.array([0, 2, 4]), images)[..., None, None]
    turns = (sector + offsets).div_(6)
    fade = turns.sub_(turns.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return fade.mul_(-chroma).add_(value)
