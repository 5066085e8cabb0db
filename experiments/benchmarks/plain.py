"""UNO + BYOP as research code usually is, to time against: float32, a pass for each view, a loop
over heads, boolean indexing, and torchvision's transforms image by image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2


def paper_transform(side: int = 32) -> v2.Transform:
    crops = [v2.RandomCrop(side, padding=4), v2.RandomResizedCrop(side, scale=(0.8, 1))]
    return v2.Compose(
        [
            v2.RandomChoice(crops),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.3, 0.3, 0.15, 0.1)], p=0.5),
            v2.RandomGrayscale(0.1),
        ]
    )


def augment_one_by_one(images: Tensor, side: int = 32) -> list[Tensor]:
    """Two views of uint8 `images` [B, 3, 32, 32], through PIL, as a Dataset would make them."""
    steps = [paper_transform(side), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose(steps)
    pictures = [v2.functional.to_pil_image(image) for image in images]
    return [torch.stack([transform(picture) for picture in pictures]) for _ in range(2)]


class PlainUNO(nn.Module):
    def __init__(self, stages: nn.Module, dim: int, hidden_dim: int, projection_dim: int) -> None:
        super().__init__()
        self.stages = stages.to(memory_format=torch.contiguous_format)
        self.base = nn.Linear(dim, 5, bias=False)
        self.projectors = nn.ModuleList(
            nn.Sequential(
                nn.Linear(dim, hidden_dim),
                nn.BatchNorm1d(hidden_dim),
                nn.ReLU(),
                nn.Linear(hidden_dim, projection_dim),
            )
            for _ in range(4)
        )
        self.prototypes = nn.ModuleList(nn.Linear(projection_dim, 5, bias=False) for _ in range(4))
        self.optimizer = torch.optim.SGD(self.parameters(), 0.01, momentum=0.9, weight_decay=1e-4)
        self.prior = torch.full((5,), 0.2)
        self.queue = []

    def logits(self, view: Tensor) -> list[Tensor]:
        features = self.stages((view - 0.5) / 0.2).mean(dim=(2, 3))
        base = self.base(F.normalize(features))
        pairs = zip(self.projectors, self.prototypes, strict=True)
        return [torch.cat([base, last(F.normalize(mlp(features)))], dim=1) for mlp, last in pairs]

    @torch.no_grad()
    def sinkhorn(self, logits: Tensor) -> Tensor:
        plan = torch.exp(logits / 0.05)
        sizes = (self.prior / self.prior.max() * len(plan) / 5).clamp_min(1).sort().values
        marginal = sizes[plan.sum(dim=0).argsort().argsort()]
        for _ in range(3):
            plan *= marginal / plan.sum(dim=0)
            plan /= plan.sum(dim=1, keepdim=True)
        return plan

    def step(self, images: Tensor, labels: Tensor, side: int = 32) -> float:
        device = self.base.weight.device
        for layer in (self.base, *self.prototypes):
            layer.weight.data = F.normalize(layer.weight.data)
        outputs = [self.logits(view.to(device)) for view in augment_one_by_one(images, side)]
        labels = labels.to(device)
        self.prior = self.prior.to(device)
        known = labels >= 0
        losses = []
        for view in range(2):
            for head in range(4):
                targets = torch.zeros(len(labels), 10, device=device)
                targets[known, :5] = F.one_hot(labels[known], 5).float()
                targets[~known, 5:] = self.sinkhorn(outputs[1 - view][head][~known, 5:])
                scaled = outputs[view][head] / 0.1
                rho = scaled.softmax(dim=1).max(dim=1, keepdim=True).values
                losses.append(F.cross_entropy(rho * scaled, targets))
        loss = torch.stack(losses).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        mean = torch.stack(outputs[0] + outputs[1]).mean(dim=0)
        self.queue = (self.queue + mean[~known, 5:].argmax(dim=1).tolist())[-6000:]
        counts = torch.tensor(self.queue, device=device).bincount(minlength=5)
        self.prior = 0.99 * self.prior + 0.01 * counts / len(self.queue)
        return loss.item()
