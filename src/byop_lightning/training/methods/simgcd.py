"""SimGCD (Wen, Zhao and Qi, ICCV 2023): one prototype for each class, known or new.

Axes: V views, B images, C = Cb + Cn classes, P entries of a projection.
"""

import torch
from torch import Tensor, nn

from byop_lightning.byop.labeler import SMALLEST_SHARE, PseudoLabeler, deal_by_rank
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import (
    Loss,
    Method,
    Outputs,
    Prediction,
    masked_cross_entropy,
    masked_mean,
    one_hot,
)
from byop_lightning.training.methods.uno import other_views
from byop_lightning.training.networks.heads import Prototypes, unit
from byop_lightning.utils.errors import require

TEACHER_TEMPERATURES = (0.07, 0.04)
"""The teacher's first and last temperature. A lower temperature gives sharper targets."""
CONTRASTIVE_TEMPERATURE = 1.0
SUPERVISED_CONTRASTIVE_TEMPERATURE = 0.07
USAGE_MOMENTUM = 0.95
"""One batch has too few images to rank the clusters, so their usage is a moving average."""


class MarginalTarget(PseudoLabeler):
    """Holds the class shares that SimGCD's mean prediction is pulled towards.

    They are uniform until a callback writes the priors. Counted shares feed on themselves, and on
    balanced data they invent a tail. So they are mixed with uniform ones, and get a weight only as
    far as the known classes, which labels keep honest, are uneven too.

    Args:
        most_trust: The weight of the priors on a long tail. At 1, small classes die out.
        half_spread: They get half of that where the known classes' standard deviation is this
            share of their mean.

    Attributes:
        base_prior: The share of each known class among the known images, [Cb].
        usage: How much the model has lately predicted each novel column, [Cn].
    """

    base_prior: Tensor
    usage: Tensor

    def __init__(
        self, num_base: int, num_novel: int, most_trust: float = 0.6, half_spread: float = 0.63
    ) -> None:
        super().__init__(num_novel)
        require(0 <= most_trust <= 1, f"most_trust must lie between 0 and 1, not {most_trust}.")
        require(half_spread >= 0, f"half_spread must be at least 0, not {half_spread}.")
        self.most_trust = most_trust
        self.half_spread = half_spread
        self.register_buffer("base_prior", torch.ones(num_base) / num_base)
        self.register_buffer("usage", torch.zeros(num_novel))

    def assign(self, logits: Tensor, unlabeled: Tensor, index: Tensor | None) -> Tensor:
        raise NotImplementedError("SimGCD makes its own targets, and asks only for the shares.")

    @property
    def trust(self) -> Tensor:
        """The weight of the priors. With no estimate for known classes, the novel ones decide."""
        known = _squared_spread(self.base_prior)
        spread = torch.where(known > 1e-9, known, _squared_spread(self.prior))
        return self.most_trust * spread**2 / (spread**2 + self.half_spread**4 + SMALLEST_SHARE)

    def marginal(self, num_rows: Tensor | int, num_columns: int) -> Tensor:
        return torch.lerp(torch.full_like(self.prior, 1 / num_columns), self.prior, self.trust)

    @torch.no_grad()
    def shares(self, labels: Tensor, predictions: Tensor) -> Tensor:
        """Return the target [C] for a batch. Known and novel classes keep their uniform totals.

        Args:
            labels: Each image's known class, or -1, [B].
            predictions: Each image's likeliest column, [B].
        """
        num_base = len(self.base_prior)
        num_novel = len(self.prior)
        counts = one_hot(torch.where(labels < 0, predictions, -1), num_base + num_novel).sum(dim=0)
        self.usage.lerp_(counts[num_base:], 1 - USAGE_MOMENTUM)
        novel = deal_by_rank(self.marginal(len(labels), num_novel), self.usage)

        known = one_hot(labels, num_base).sum(dim=0) + counts[:num_base].sum() * self.base_prior
        known = (known + 1e-6) / (known + 1e-6).sum()
        known = self.trust * known + (1 - self.trust) / max(1, num_base)
        return torch.cat([num_base * known, num_novel * novel]) / (num_base + num_novel)


def _squared_spread(shares: Tensor) -> Tensor:
    """Return the variance of `shares` over their squared mean. The shares sum to 1, if any."""
    return (len(shares) * shares - 1).square().sum() / max(1, len(shares))


class SimGCD(Method):
    """Trains SimGCD (Wen et al., ICCV 2023): each view learns the other's sharpened prediction.

    Args:
        labeler: What holds the target of the mean prediction.
        entropy_weight: Of the pull towards that target.
        supervised_weight: Of the two terms on labelled images. The others get the rest of 1.
        teacher_epochs: Over so many epochs the targets grow sharper.
        open_pool: Whether unlabelled images may be of known classes. A prior then counts those.
        hidden_dim: Of the projector.
        projection_dim: Of the projector.
    """

    labeler: MarginalTarget
    temperature = 0.1

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        labeler: MarginalTarget | None = None,
        entropy_weight: float = 2.0,
        supervised_weight: float = 0.35,
        teacher_epochs: int = 30,
        open_pool: bool = True,
        hidden_dim: int = 2048,
        projection_dim: int = 256,
    ) -> None:
        labeler = labeler or MarginalTarget(num_base, num_novel)
        require(
            isinstance(labeler, MarginalTarget),
            "SimGCD makes its own pseudo-labels, so it takes no other labeler. Leave labeler out.",
        )
        require(entropy_weight >= 0, f"entropy_weight must be at least 0, not {entropy_weight}.")
        super().__init__(backbone, num_base, num_novel, labeler=labeler)
        self.entropy_weight = entropy_weight
        self.supervised_weight = supervised_weight
        self.teacher_epochs = teacher_epochs
        self.open_pool = open_pool
        self.base_head = Prototypes(backbone.feature_dim, num_base)
        self.novel_head = Prototypes(backbone.feature_dim, num_novel)
        # The contrastive terms reach the prototypes only through the backbone.
        self.projector = None
        if list(backbone.parameters()):
            self.projector = _projector(backbone.feature_dim, hidden_dim, projection_dim)

    def direct_prototypes(self) -> list[nn.Parameter]:
        return [self.base_head.weight, self.novel_head.weight]

    def forward(self, views: Tensor) -> Outputs:
        features = self.features(views)
        # As under weight normalisation, a prototype's gradient only turns it.
        prototypes = unit(torch.cat([self.base_head.weight, self.novel_head.weight]))
        with torch.autocast(features.device.type, enabled=False):
            outputs = {"logits": unit(features) @ prototypes.T}
        if self.projector is not None and self.training:
            outputs["projections"] = self.projector(features)
        return outputs

    def terms(self, outputs: Outputs, labels: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Return the terms of the loss by name, for the `target` [C] of the mean prediction."""
        logits = outputs["logits"] / self.temperature
        first, last = TEACHER_TEMPERATURES
        progress = (self.epoch.to(logits.dtype) / max(1, self.teacher_epochs - 1)).clamp_max(1)
        teacher = (outputs["logits"].detach() / (first + progress * (last - first))).softmax(dim=-1)
        log_beliefs = logits.log_softmax(dim=-1)
        mean = log_beliefs.exp().mean(dim=(0, 1))
        terms = {
            "supervised": masked_cross_entropy(logits, labels, labels >= 0),
            "distillation": -(other_views(teacher) * log_beliefs).sum(dim=-1).mean(),
            "entropy": mean @ (mean.log() - target.to(mean.dtype).clamp_min(SMALLEST_SHARE).log()),
        }
        if "projections" in outputs:
            projections = nn.functional.normalize(outputs["projections"], dim=-1)
            images = torch.arange(len(labels), device=labels.device)
            terms["contrastive"] = contrastive_loss(projections, images, CONTRASTIVE_TEMPERATURE)
            terms["supervised_contrastive"] = contrastive_loss(
                projections, labels, SUPERVISED_CONTRASTIVE_TEMPERATURE
            )
        return terms

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        logits = outputs["logits"]
        predictions = logits.detach().mean(dim=0).argmax(dim=-1)
        terms = self.terms(outputs, labels, self.labeler.shares(labels, predictions))
        unsupervised = terms["distillation"] + self.entropy_weight * terms["entropy"]
        unsupervised = unsupervised + terms.get("contrastive", 0)
        supervised = terms["supervised"] + terms.get("supervised_contrastive", 0)
        looks_known = (labels < 0) & (predictions < self.num_base)
        novel_logits = logits[:, None, :, self.num_base :]
        return Loss(
            total=torch.lerp(unsupervised, supervised, self.supervised_weight),
            novel_logits=novel_logits,
            pseudo_labels=novel_logits,  # The teacher only sharpens these.
            base_logits=logits[..., : self.num_base],
            looks_known=looks_known if self.open_pool else None,
        )

    def predict(self, outputs: Outputs) -> Prediction:
        logits = outputs["logits"] / self.temperature  # Its one view stands where heads would.
        return Prediction(logits[0, :, : self.num_base], logits[..., self.num_base :], logits)


def contrastive_loss(projections: Tensor, classes: Tensor, temperature: float) -> Tensor:
    """Pull each of the unit `projections` [V, B, P] to the other rows of its class.

    The mean over those positives is outside the logarithm.

    Args:
        classes: Each image's class, [B]. An image with -1 is neither a positive nor a negative.
    """
    rows = projections.flatten(0, 1)
    classes = classes.repeat(len(projections))
    is_other = ~torch.eye(len(rows), dtype=torch.bool, device=rows.device) & (classes >= 0)
    is_positive = is_other & (classes[:, None] == classes)
    log_shares = (rows @ rows.T / temperature).masked_fill(~is_other, -1e9).log_softmax(dim=-1)
    losses = -(log_shares * is_positive).sum(dim=-1) / is_positive.sum(dim=-1).clamp_min(1)
    return masked_mean(losses, classes >= 0)


def _projector(feature_dim: int, hidden_dim: int, projection_dim: int) -> nn.Module:
    layers = [
        nn.Linear(feature_dim, hidden_dim),
        nn.Linear(hidden_dim, hidden_dim),
        nn.Linear(hidden_dim, projection_dim),
    ]
    for layer in layers:
        nn.init.trunc_normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])
