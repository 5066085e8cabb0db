"""Cross-entropies against soft targets."""

import torch
from torch import Tensor, nn

from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import require


class FixedTempCE(Rebuildable, nn.Module):
    """Cross-entropy of softmax(logits / temperature), in float32."""

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        require(temperature > 0, f"temperature must be above 0, not {temperature}.")
        self.temperature = temperature

    def forward(self, logits: Tensor, targets: Tensor, reduce: bool = True) -> Tensor:
        """Compare `logits` [..., C] with `targets` [..., C], whose row sums weight the rows.

        Returns:
            The mean over rows, or each row's loss [...] without `reduce`.
        """
        scaled = self.scale(logits.float() / self.temperature)
        losses = -(targets * scaled.log_softmax(dim=-1)).sum(dim=-1)
        return losses.mean() if reduce else losses

    def scale(self, scaled: Tensor) -> Tensor:
        return scaled


class DynamicTempCE(FixedTempCE):
    """BYOP's loss: cross-entropy of softmax(rho * logits / temperature), in float32.

    rho is the row's confidence, max softmax(logits / temperature), and gradient flows through it.
    An unsure row so gets a higher temperature.

    Examples:
        >>> logits, targets = torch.tensor([[0.1, 0.0]]), torch.tensor([[1.0, 0.0]])
        >>> DynamicTempCE()(logits, targets), FixedTempCE()(logits, targets)
        (tensor(0.3930), tensor(0.3133))
    """

    def scale(self, scaled: Tensor) -> Tensor:
        return scaled * torch.softmax(scaled, dim=-1).amax(dim=-1, keepdim=True)
