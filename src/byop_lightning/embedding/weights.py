"""A hash by which a model's weights are known again."""

from torch import Tensor

from byop_lightning.utils.storage import digest


def hash_weights(weights: dict[str, Tensor]) -> str:
    """Hash the values of `weights`, but not their names."""
    return digest(sorted(digest(value.float().cpu().numpy().ravel()) for value in weights.values()))
