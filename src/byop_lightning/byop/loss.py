"""BYOP's dynamic temperature, and the fixed one that it replaces.

For an image with logits q and a pseudo-label y, at the base temperature tau:

    rho  = max softmax(q / tau)                    the model's confidence
    loss = -sum(y * log softmax(rho * q / tau))    cross-entropy at the temperature tau / rho

Axes: C classes.
"""

import torch
from torch import Tensor, nn

from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import require


class FixedTempCE(Rebuildable, nn.Module):
    """Computes the cross-entropy of softmax(logits / temperature) to soft targets, in float32.

    Examples:
        >>> FixedTempCE()(torch.tensor([[0.1, 0.0]]), targets=torch.tensor([[1.0, 0.0]]))
        tensor(0.3133)
    """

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
        """Adjust the logits over the temperature, [..., C]. A fixed temperature leaves them."""
        return scaled


class DynamicTempCE(FixedTempCE):
    """Computes BYOP's loss, the cross-entropy of softmax(rho * logits / temperature), in float32.

    rho is the row's confidence, max softmax(logits / temperature), and gradient flows through rho.
    The less confident a row is, the higher its temperature.

    Examples:
        >>> logits, targets = torch.tensor([[0.1, 0.0]]), torch.tensor([[1.0, 0.0]])
        >>> DynamicTempCE()(logits, targets), FixedTempCE()(logits, targets)
        (tensor(0.3930), tensor(0.3133))
    """

    def scale(self, scaled: Tensor) -> Tensor:
        confidence = torch.softmax(scaled, dim=-1).amax(dim=-1, keepdim=True)
        return scaled * confidence
