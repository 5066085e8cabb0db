"""BYOP's pseudo-labels: optimal transport from images to clusters, under a prior on their sizes.

For the novel logits Q of n unlabelled images and a prior p, the pseudo-labels Y maximise

    trace(Y^T Q) + epsilon * entropy(Y)    where each row of Y sums to 1, and column j to n * r[j]

The Sinkhorn-Knopp algorithm finds Y by scaling the columns and the rows of exp(Q / epsilon) in
turn. UNO's marginal r is uniform. The paper has r = p, and its authors' code raises small shares to
a floor.

Axes: B images in a batch, Cn novel classes, Cb known classes, C columns.
"""

import torch
from torch import Tensor, nn

from byop_lightning.byop.batches import gather_ragged
from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import require

SMALLEST_SHARE = 1e-30
"""A share of 0 is raised to this, because its logarithm would spread NaN."""
# A finite stand-in for log 0, so that a batch with no unlabelled image gives no NaN.
_ABSENT = -1e30


class PseudoLabeler(Rebuildable, nn.Module):
    """The base of all labelers. A subclass writes `assign`.

    Attributes:
        prior: The share of each novel class, [Cn]. A callback may overwrite it in place.
        base_prior: That of each known class, [Cb], in a labeler that has a use for it.
        progress: The share of training that is done. `DiscoveryModule` keeps it up to date.
        gathers: Whether to join the batches of all ranks. `DiscoveryModule` turns it off, because
            it has joined them already.
        deals_by_rank: Whether the prior is only a profile of sizes, and says nothing about which
            column has which size.
    """

    prior: Tensor
    base_prior: Tensor | None
    progress: Tensor
    deals_by_rank = True

    def __init__(self, num_novel: int) -> None:
        super().__init__()
        require(num_novel >= 1, f"num_novel must be at least 1, not {num_novel}.")
        self.register_buffer("prior", torch.full((num_novel,), 1 / num_novel))
        self.register_buffer("base_prior", None)
        self.register_buffer("progress", torch.zeros(()))
        self.gathers = True

    @torch.no_grad()
    def forward(
        self, logits: Tensor, unlabeled: Tensor | None = None, index: Tensor | None = None
    ) -> Tensor:
        """Return float32 targets [..., B, C], which are zero on labelled rows.

        Args:
            logits: Cosine similarities, [..., B, C]. Leading axes, such as views and heads, are
                labelled independently. C is Cn, or a multiple of it when over-clustering.
            unlabeled: A mask, [B]. By default every row is unlabelled.
            index: Each row's place in the training set, [B], for labelers that need it.
        """
        require(
            logits.shape[-1] % len(self.prior) == 0,
            f"The labeler has {len(self.prior)} novel classes, but got {logits.shape[-1]} columns. "
            "Pass it the novel logits alone.",
        )
        if unlabeled is None:
            unlabeled = torch.ones(logits.shape[-2], dtype=torch.bool, device=logits.device)
        own = slice(None)
        if self.gathers:
            if index is not None:
                index = gather_ragged(index[:, None], unlabeled)[0][:, 0].long()
            logits, unlabeled, own = gather_ragged(logits, unlabeled)
        if len(unlabeled) == 0:
            return logits.float()
        with torch.autocast(logits.device.type, enabled=False):
            return self.assign(logits.float(), unlabeled, index)[..., own, :]

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        """Compute the targets that `forward` returns, from the float32 batch of all ranks."""
        raise NotImplementedError

    def marginal(self, num_rows: Tensor | int, num_columns: int) -> Tensor:
        """Return the column shares [C] that `assign` aims at, for `num_rows` unlabelled rows."""
        copies = num_columns // len(self.prior)
        return self.prior.float().repeat_interleave(copies) / copies


class SinkhornPseudoLabeler(PseudoLabeler):
    """Assigns soft pseudo-labels by Sinkhorn's algorithm, with cluster sizes that follow `prior`.

    While the prior stays uniform, this is UNO's labeler.

    Args:
        num_novel: The number of novel classes.
        epsilon: Smaller values give harder targets.
        iterations: How often the columns and then the rows are scaled.
        marginal: `"floored"` follows the authors' code. Small shares are raised to a floor, and in
            each view and head the column with the most mass gets the largest share. `"exact"`
            follows the paper's equation, where column i gets just `prior[i]`.

    Examples:
        >>> labeler = SinkhornPseudoLabeler(num_novel=2)
        >>> labeler.prior[:] = torch.tensor([0.75, 0.25])
        >>> labeler(torch.zeros(100, 2)).sum(dim=0).round().sort().values
        tensor([25., 75.])
    """

    def __init__(
        self, num_novel: int, epsilon: float = 0.05, iterations: int = 3, marginal: str = "floored"
    ) -> None:
        super().__init__(num_novel)
        require(epsilon > 0, f"epsilon must be above 0, not {epsilon}.")
        require(iterations >= 1, f"iterations must be at least 1, not {iterations}.")
        require(
            marginal in ("floored", "exact"), f"marginal must be floored or exact, not {marginal}."
        )
        self.epsilon = epsilon
        self.iterations = iterations
        self.deals_by_rank = marginal == "floored"

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        scores = logits / self.epsilon
        marginal = self.marginal(unlabeled.sum(), logits.shape[-1])
        if self.deals_by_rank:
            marginal = deal_by_rank(marginal, column_mass(scores, unlabeled))
        return sinkhorn(scores, marginal, unlabeled, self.iterations)

    def marginal(self, num_rows: Tensor | int, num_columns: int) -> Tensor:
        shares = super().marginal(num_rows, num_columns)
        if self.deals_by_rank:
            return floored_marginal(shares, num_rows)
        return shares.clamp_min(SMALLEST_SHARE)


def floored_marginal(prior: Tensor, num_rows: Tensor | int) -> Tensor:
    """Compute the column sums that BYOP aims at: r = max(1, p / max(p) * n / C), normalised.

    Args:
        prior: p, [C].
        num_rows: n. The floor caps the ratio of the largest entry to the smallest at n / C.
    """
    marginal = (prior / prior.max() * num_rows / len(prior)).clamp_min(1)
    return marginal / marginal.sum()


def deal_by_rank(values: Tensor, scores: Tensor) -> Tensor:
    """Order `values` [C] like `scores` [..., C]: the top score gets the top value, [..., C]."""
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

    Logarithms keep the result finite at any scale. The mask keeps shapes independent of the data.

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
    """Return the log of each column's sum of exp(`scores`) [..., B, C] over `rows`, [..., C]."""
    return _logsumexp(scores.transpose(-1, -2) + torch.where(rows, 0.0, _ABSENT))


def _logsumexp(values: Tensor) -> Tensor:
    """Log-sum-exp over the last axis. With absent rows, torch's own is much slower on a CPU."""
    peak, place = values.max(dim=-1, keepdim=True)
    return (peak - values.log_softmax(dim=-1).gather(-1, place)).squeeze(-1)
