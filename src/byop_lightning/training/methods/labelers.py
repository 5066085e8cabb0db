"""Pseudo-labelers beside BYOP's: two published rules, and the one of `experiment=adaptive`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from byop_lightning.byop.batches import Fifo
from byop_lightning.byop.labeler import (
    SMALLEST_SHARE,
    PseudoLabeler,
    deal_by_rank,
    sinkhorn,
)
from byop_lightning.utils.errors import require


class ParametricTailLabeler(PseudoLabeler):
    """Labels by NCDLR's tail (Zhang et al., TMLR 2023): sigmoid(theta) ** (rank / (Cn - 1)).

    Before each assignment, theta takes SGD steps through Sinkhorn on the first head's recent rows.

    Args:
        buffer_size: How many rows those are.
        lr: Of theta.
        pull: The weight of the KL divergence from the starting tail, beside the transport cost.
    """

    theta: Tensor
    START = 5.0

    def __init__(
        self,
        num_novel: int,
        epsilon: float = 0.01,
        iterations: int = 3,
        buffer_size: int = 2048,
        steps: int = 10,
        lr: float = 3000,
        pull: float = 0.002,
    ) -> None:
        super().__init__(num_novel)
        require(epsilon > 0, f"epsilon must be above 0, not {epsilon}.")
        self.epsilon = epsilon
        self.iterations = iterations
        self.steps = steps
        self.lr = lr
        self.pull = pull
        self.register_buffer("theta", torch.tensor(self.START))
        self.recent = Fifo(torch.zeros(buffer_size, num_novel))

    def log_tail(self, theta: Tensor) -> Tensor:
        depths = torch.linspace(0, 1, len(self.prior), device=theta.device)
        return (depths * F.logsigmoid(theta)).log_softmax(dim=0)

    def transport(self, logits: Tensor, marginal: Tensor, rows: Tensor) -> Tensor:
        # Clusters rank by their images. At so small an epsilon, mass would follow the surest one.
        wins = (logits == logits.amax(dim=-1, keepdim=True)) & rows[:, None]
        marginal = deal_by_rank(marginal, wins.sum(dim=-2))
        return sinkhorn(logits / self.epsilon, marginal, rows, self.iterations)

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        if logits.shape[-1] == len(self.prior):
            self.recent.push(logits[None].flatten(0, -3)[0], unlabeled)
            self._fit()
        return self.transport(logits, self.marginal(0, logits.shape[-1]), unlabeled)

    def _fit(self) -> None:
        logits = self.recent.contents
        start = self.log_tail(torch.full_like(self.theta, self.START))
        rows = torch.arange(len(logits), device=logits.device) < self.recent.pushed
        for _ in range(self.steps):
            with torch.enable_grad():
                theta = self.theta.clone().requires_grad_()
                tail = self.log_tail(theta)
                plan = self.transport(logits, tail.exp(), rows)
                cost = -(plan * logits).sum() / rows.sum().clamp_min(1)
                divergence = tail.exp() @ (tail - start)
                (gradient,) = torch.autograd.grad(cost + self.pull * divergence, theta)
            # The sigmoid starts nearly flat and gets 40 times steeper, so steps are capped.
            self.theta -= (self.lr * gradient).clamp(-0.01, 0.01)
        self.prior.copy_(self.log_tail(self.theta).exp())


class RelaxedLabeler(PseudoLabeler):
    """Labels by P2OT (Zhang et al., ICLR 2024), where a KL penalty pulls towards equal sizes.

    At first it assigns a tenth of the mass, and in the end all. A row's sum is its weight.

    Args:
        gamma: The weight of the penalty.
        temperature: The cost is -log softmax(logits / temperature).
    """

    def __init__(
        self,
        num_novel: int,
        epsilon: float = 0.1,
        gamma: float = 1.0,
        iterations: int = 50,
        temperature: float = 0.1,
    ) -> None:
        super().__init__(num_novel)
        require(epsilon > 0, f"epsilon must be above 0, not {epsilon}.")
        self.epsilon = epsilon
        self.iterations = iterations
        self.temperature = temperature
        self.power = gamma / (gamma + epsilon)

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        count = logits.shape[-1]
        mass = 0.1 + 0.9 * torch.exp(-5 * (1 - self.progress).square())
        # A last column costs nothing, and takes exactly the mass that is left.
        scores = F.pad((logits / self.temperature).log_softmax(dim=-1) / self.epsilon, (0, 1))
        marginal = torch.cat([(mass / count).expand(count), (1 - mass).clamp_min(1e-9)[None]])
        powers = F.pad(logits.new_full((count,), self.power), (0, 1), value=1.0)
        targets = sinkhorn(scores, marginal, unlabeled, self.iterations, powers[:, None])[..., :-1]
        if count == len(self.prior):
            sizes = targets[None].sum(dim=-2).sort(descending=True).values.flatten(0, -2).sum(dim=0)
            self.prior.lerp_(sizes / sizes.sum().clamp_min(1e-12), 0.05 * unlabeled.any())
        return targets


class PartitionLabeler(PseudoLabeler):
    """Gives each image the cluster that a callback has written to `clusters`.

    Args:
        num_images: In the training set, labelled ones included.
        sinkhorn_from: From this share of training on, BYOP's labeler takes over under the
            clusters' sizes, so that the heads can correct the clusters. With None it never does.
        epsilon: Of that labeler.
        iterations: Of that labeler. Confident heads need many to meet the sizes.
        tail_power: With `sinkhorn_from`, a cluster's targets weigh its share to the minus this
            power. The heads would otherwise give most doubtful images to the largest cluster.
    """

    clusters: Tensor

    def __init__(
        self,
        num_novel: int,
        num_images: int,
        sinkhorn_from: float | None = None,
        epsilon: float = 0.05,
        iterations: int = 50,
        tail_power: float = 0.4,
    ) -> None:
        super().__init__(num_novel)
        self.tail_power = tail_power
        self.sinkhorn_from = sinkhorn_from
        self.epsilon = epsilon
        self.iterations = iterations
        self.register_buffer("clusters", torch.full((num_images,), -1))

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        require(index is not None, "PartitionLabeler needs the index of each row.")
        require(logits.shape[-1] == len(self.prior), "labeler=partition cannot over-cluster.")
        columns = torch.arange(len(self.prior), device=logits.device)
        is_member = (self.clusters[index][:, None] == columns) & unlabeled[:, None]
        targets = is_member.float().expand_as(logits)
        if self.sinkhorn_from is None:
            return targets
        marginal = self.prior.clamp_min(SMALLEST_SHARE)
        transported = sinkhorn(logits / self.epsilon, marginal, unlabeled, self.iterations)
        targets = torch.where(self.progress < self.sinkhorn_from, targets, transported)
        weights = self.prior.clamp_min(1 / len(self.clusters)) ** -self.tail_power
        return targets * weights / (weights @ self.prior)
