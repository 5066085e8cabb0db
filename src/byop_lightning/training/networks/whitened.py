"""The network of `recipe=laptop`, which gets the most out of a CPU's few operations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.training.networks.backbones import StagedBackbone
from byop_lightning.utils.errors import require

# Brightness, red against blue, and green against both.
_OPPONENT_COLORS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
# The sum of two neighbours, and their difference.
_HAAR = ((1.0, 1.0), (1.0, -1.0))


class WhitenedConvNet(StagedBackbone):
    """A fixed whitening layer that halves the image, then one 3 x 3 convolution for each width.

    Args:
        pooled: The convolutions, counted from 0, after which the image is halved again.
    """

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        widths: Sequence[int] = (32, 64, 128, 128),
        pooled: Sequence[int] = (0, 2),
    ) -> None:
        require(
            set(pooled) <= set(range(len(widths))),
            f"backbone.pooled must name convolutions from 0 to {len(widths) - 1}, "
            f"not {list(pooled)}.",
        )
        whitening = PatchWhitening(channels=len(mean))
        stages: list[nn.Module] = [whitening]
        before = whitening.width
        for place, width in enumerate(widths):
            stages.append(_block(before, width, pools=place in pooled))
            before = width
        super().__init__(mean, std, stages, feature_dim=before)


def _block(before: int, after: int, pools: bool) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel_size=3, padding=1, bias=False),
        # Pooling comes first, so the norm and the ReLU have a quarter of the work.
        nn.MaxPool2d(2, ceil_mode=True) if pools else nn.Identity(),
        nn.BatchNorm2d(after),
        nn.ReLU(inplace=True),
    )


class PatchWhitening(nn.Module):
    """Turns each 2 x 2 patch into nearly uncorrelated channels of equal variance.

    In photographs, the principal components of such patches are close to Haar's wavelets in
    opponent colours. So the filters need no data, and a norm without weights evens them out.
    """

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.width = 4 * channels
        colors = torch.tensor(_OPPONENT_COLORS) if channels == 3 else torch.eye(channels)
        haar = torch.tensor(_HAAR)
        basis = F.normalize(torch.kron(colors, torch.kron(haar, haar)), dim=1)
        self.register_buffer("filters", basis.view(self.width, channels, 2, 2), persistent=False)
        # The large epsilon keeps a channel that holds only noise, as in a grey photograph, small.
        self.norm = nn.BatchNorm2d(self.width, eps=1e-3, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [B, channels, side, side] to [B, 4 * channels, side / 2, side / 2]."""
        return self.norm(F.conv2d(images, self.filters, stride=2))
