"""Networks that map an input to one feature vector."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.backbone import Backbone
from byop_lightning.utils.errors import require

# Brightness, red against blue, and green against both.
_OPPONENT_COLORS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
# The sum of two neighbours, and their difference.
_HAAR = ((1.0, 1.0), (1.0, -1.0))


class StagedBackbone(Backbone):
    """Convolutional stages, then the mean over positions."""

    takes_raw_input = True

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], stages: list[nn.Module], feature_dim: int
    ) -> None:
        super().__init__(mean, std)
        self.stages = nn.Sequential(*stages)
        self.feature_dim = feature_dim
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(self.stages(self.standardize(images)), 1).flatten(1)

    def early_parameters(self) -> list[nn.Parameter]:
        return [parameter for stage in list(self.stages)[:-1] for parameter in stage.parameters()]


class ResNet18(StagedBackbone):
    """Embeds images by torchvision's ResNet-18, with a 3 x 3 first convolution and no max-pool.

    Args:
        padded_shortcuts: Down-sample shortcuts without parameters, as RS and NCL do.
    """

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], padded_shortcuts: bool = False
    ) -> None:
        from torchvision.models import resnet18

        net = resnet18()
        first = nn.Conv2d(len(mean), 64, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
        if padded_shortcuts:
            for layer in (net.layer2, net.layer3, net.layer4):
                layer[0].downsample = _PaddedShortcut()
        stem = nn.Sequential(first, net.bn1, net.relu)
        super().__init__(mean, std, [stem, net.layer1, net.layer2, net.layer3, net.layer4], 512)


class _PaddedShortcut(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        pooled = F.avg_pool2d(maps, 2, ceil_mode=True)
        return torch.cat([pooled, torch.zeros_like(pooled)], dim=1)


class SmallConvNet(StagedBackbone):
    """Embeds images by a 3 x 3 convolution for each width. The last ones halve, down to 2 x 2.

    Args:
        side: Of the images.
    """

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        side: int = 32,
        widths: Sequence[int] = (16, 32, 64, 128),
    ) -> None:
        halvings = min(len(widths) - 1, max(0, side.bit_length() - 2))
        strides = [1] * (len(widths) - halvings) + [2] * halvings
        stages: list[nn.Module] = [
            nn.Sequential(
                nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
                nn.BatchNorm2d(after),
                nn.ReLU(inplace=True),
            )
            for before, after, stride in zip(
                [len(mean), *widths][:-1], widths, strides, strict=True
            )
        ]
        super().__init__(mean, std, stages, widths[-1])


class CachedFeatures(Backbone):
    """Stands in for a frozen backbone, whose features are the input.

    Args:
        adapter_dim: Adds a trainable layer of this width, for methods that learn through the
            feature itself and have only linear heads.
    """

    takes_raw_input = True

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], adapter_dim: int | None = None
    ) -> None:
        super().__init__(mean, std)
        self.feature_dim = adapter_dim or len(mean)
        self.adapter: nn.Module = nn.Identity()
        if adapter_dim:
            self.adapter = nn.Sequential(
                nn.Linear(len(mean), adapter_dim), nn.BatchNorm1d(adapter_dim), nn.ReLU()
            )

    def forward(self, features: Tensor) -> Tensor:
        return self.adapter(self.standardize(features))


class WhitenedConvNet(StagedBackbone):
    """Embeds images by a fixed whitening layer of stride 2, and a 3 x 3 convolution per width.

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
