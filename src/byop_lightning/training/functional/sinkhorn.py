"""Sinkhorn's assignment of images to clusters, under a prior on the clusters' sizes."""

import torch
from torch import Tensor

# Stands for log 0. It is finite, so that a batch with no unlabelled image gives no NaN.
_ABSENT = -1e30


def floored_marginal(prior: Tensor, num_rows: Tensor | int) -> Tensor:
    """Compute the column sums that BYOP aims at: r = max(1, p / max(p) * n / C), normalised.

    Args:
        prior: p, [C].
        num_rows: n. The floor caps the ratio of the largest entry to the smallest at n / C.
    """
    marginal = (prior / prior.max() * num_rows / len(prior)).clamp_min(1)
    return marginal / marginal.sum()


def deal_by_rank(values: Tensor, scores: Tensor) -> Tensor:
    """Give the largest of `values` [C] to the column with the highest of `scores` [..., C], and
    so on down. Returns [..., C]."""
    ranks = scores.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return values.sort(descending=True).values[ranks]


def sinkhorn(
    scores: Tensor,
    marginal: Tensor,
    rows: Tensor,
    iterations: int,
    column_power: Tensor | float = 1.0,
) -> Tensor:
    """Scale exp(scores) until rows sum to 1 and column sums are proportional to `marginal`.

    It works on logarithms, so it stays finite at any scale, and on a mask, so its shapes never
    depend on the data.

    Args:
        scores: Logits over epsilon, [..., B, C].
        marginal: Sums to 1, [C] or [..., C].
        rows: True for the rows that take part, [B].
        iterations: Each scales the columns, and then the rows.
        column_power: Below 1, the column sums are only pulled towards `marginal`. It may be [C, 1].

    Returns:
        The assignment, [..., B, C], zero outside `rows`.
    """
    log_sums = (marginal * rows.sum().clamp_min(1)).log().unsqueeze(-1)
    absent = torch.where(rows, 0.0, _ABSENT)
    # With few clusters, reductions are several times quicker when B is the last axis.
    scores = scores.transpose(-1, -2).contiguous()
    plan = scores
    column_scale = torch.zeros_like(log_sums)
    for _ in range(iterations):
        step = log_sums - _logsumexp(plan + absent).unsqueeze(-1)
        column_scale = column_power * (column_scale + step)
        plan = (scores + column_scale).log_softmax(dim=-2)
    return (plan.exp() * rows).transpose(-1, -2)


def column_mass(scores: Tensor, rows: Tensor) -> Tensor:
    """The logarithm of each column's sum of exp(scores) over `rows`: [..., B, C] to [..., C]."""
    return _logsumexp(scores.transpose(-1, -2) + torch.where(rows, 0.0, _ABSENT))


def _logsumexp(values: Tensor) -> Tensor:
    """Log-sum-exp over the last axis. With absent rows, torch's own is much slower on a CPU."""
    peak, place = values.max(dim=-1, keepdim=True)
    return (peak - values.log_softmax(dim=-1).gather(-1, place)).squeeze(-1)
