"""The base class of all backbones, the check that weights fit a network, and their hash."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.storage import digest


class Backbone(Rebuildable, nn.Module):
    """Maps images or cached features to one feature vector each, [N, D].

    Images are [N, channels, height, width] in [0, 1], and cached features are [N, channels]. A
    backbone standardises its own input, so that a checkpoint needs no other normalisation.

    Args:
        mean: The mean of each input channel.
        std: The standard deviation of each input channel.
    """

    feature_dim: int
    lr_scale = 1.0
    """The backbone's learning rate, as a share of the heads'."""
    prototype_lr_scale = 1.0
    """That of prototypes which lie directly on the features, as SimGCD's do."""
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def standardize(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 2:
            return (inputs - self.mean) / self.std
        images = (inputs - self.mean[:, None, None]).div_(self.std[:, None, None])
        return images.contiguous(memory_format=torch.channels_last)

    def early_parameters(self) -> list[nn.Parameter]:
        """The parameters that stay fixed when only the last part of the network trains."""
        return []


def check_fit(expected: dict[str, Tensor], given: dict[str, Tensor]) -> None:
    """Name the first way in which the weights `given` do not fit a network's `expected` ones."""
    problems = [f"{key} is missing" for key in expected if key not in given]
    problems += [f"{key} has no place" for key in given if key not in expected]
    problems += [
        f"{key} has shape {list(given[key].shape)}, not {list(value.shape)}"
        for key, value in expected.items()
        if key in given and given[key].shape != value.shape
    ]
    if problems:
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        raise InputError(
            f"The weights do not fit the network: {problems[0]}{more}. "
            "Use weights that were trained with the same backbone and classes."
        )


def hash_weights(weights: dict[str, Tensor]) -> str:
    """Hash the values of `weights`, but not their names."""
    return digest(sorted(digest(value.float().cpu().numpy().ravel()) for value in weights.values()))
