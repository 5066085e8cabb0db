"""Heads on a backbone's feature. Cosines are float32, since Sinkhorn magnifies their error."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Prototypes(nn.Module):
    """Cosine similarity with learnt unit vectors, for one head or for `num_heads` at once."""

    def __init__(self, dim: int, count: int, num_heads: int | None = None) -> None:
        super().__init__()
        shape = (count, dim) if num_heads is None else (num_heads, count, dim)
        self.weight = nn.Parameter(F.normalize(torch.rand(shape) - 0.5, dim=-1))

    def forward(self, unit_features: Tensor) -> Tensor:
        """[..., B, dim] to [..., B, count]. With heads, the axis before B is H."""
        with torch.autocast(unit_features.device.type, enabled=False):
            return unit_features @ self.weight.transpose(-1, -2)

    @torch.no_grad()
    def rescale(self) -> None:
        """Return to unit length. The training module calls this after each optimiser step."""
        F.normalize(self.weight, dim=-1, out=self.weight)


def unit(features: Tensor) -> Tensor:
    """Scale the last axis to unit length, in float32."""
    features = features.float()
    return features * features.square().sum(dim=-1, keepdim=True).clamp_min(1e-24).rsqrt()


class ClusteringHeads(nn.Module):
    """H independent heads, run as one: Linear, BatchNorm, ReLU, Linear, L2 norm, prototypes."""

    def __init__(
        self, feature_dim: int, count: int, num_heads: int, hidden_dim: int, projection_dim: int
    ) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.hidden = nn.Sequential(
            nn.Linear(feature_dim, num_heads * hidden_dim),
            nn.BatchNorm1d(num_heads * hidden_dim),
            nn.ReLU(inplace=True),
        )
        bound = 1 / math.sqrt(hidden_dim)  # As nn.Linear starts.
        weight = torch.empty(num_heads, hidden_dim, projection_dim).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.empty(num_heads, 1, projection_dim).uniform_(-bound, bound))
        self.prototypes = Prototypes(projection_dim, count, num_heads)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From [V, B, D], the logits [V, H, B, count] and the unit projections [V, H, B, P]."""
        hidden = self.hidden(features.flatten(0, 1)).unflatten(1, (self.num_heads, -1))
        projections = unit(torch.baddbmm(self.bias, hidden.transpose(0, 1), self.weight))
        logits = self.prototypes(projections)
        views = features.shape[:2]
        return (
            logits.unflatten(1, views).transpose(0, 1),
            projections.unflatten(1, views).transpose(0, 1),
        )
