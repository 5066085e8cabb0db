"""Pseudo-labelers: from the logits of unlabelled images to their training targets."""

import torch
from torch import Tensor, nn

from byop_lightning.training.functional.gathering import gather_ragged
from byop_lightning.training.functional.sinkhorn import (
    column_mass,
    deal_by_rank,
    floored_marginal,
    sinkhorn,
)
from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import require

SMALLEST_SHARE = 1e-30
"""It stands for a share of 0, whose logarithm would spread NaN."""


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
        """The column shares [C] that `assign` aims at, for `num_rows` unlabelled rows."""
        copies = num_columns // len(self.prior)
        return self.prior.float().repeat_interleave(copies) / copies


class SinkhornPseudoLabeler(PseudoLabeler):
    """Sinkhorn's assignment, with cluster sizes that follow `prior`.

    While the prior stays uniform, this is UNO's labeler.

    Args:
        num_novel: Cn.
        epsilon: Smaller values give harder targets.
        iterations: Of scaling the columns and then the rows.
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


class PartitionLabeler(PseudoLabeler):
    """Gives each image the cluster that a callback has written to `clusters`, whatever its logits.

    Args:
        num_images: In the training set, labelled ones included.
    """

    clusters: Tensor

    def __init__(self, num_novel: int, num_images: int) -> None:
        super().__init__(num_novel)
        self.register_buffer("clusters", torch.full((num_images,), -1))

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        require(index is not None, "PartitionLabeler needs the index of each row.")
        require(logits.shape[-1] == len(self.prior), "labeler=partition cannot over-cluster.")
        columns = torch.arange(len(self.prior), device=logits.device)
        targets = (self.clusters[index][:, None] == columns) & unlabeled[:, None]
        return targets.float().expand_as(logits)
