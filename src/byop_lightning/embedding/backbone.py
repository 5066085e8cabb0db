"""The base class of all backbones, the check that weights fit a network, and their hash."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from byop_lightning.utils.blueprints import Rebuildable
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import digest
from byop_lightning.utils.text import first_few


class Backbone(Rebuildable, nn.Module):
    """Maps images or cached features to one feature vector each, [N, D].

    A subclass sets `feature_dim`, and writes `forward`. The backbone is called with images
    [N, channels, height, width] in [0, 1], or with cached features [N, channels]. It standardises
    them before `forward` sees them, so that a checkpoint needs no other normalisation.

    Args:
        mean: The mean of each input channel.
        std: The standard deviation of each input channel.
    """

    feature_dim: int
    takes_raw_input = False
    """If True, `forward` gets its input as it is, and may call `standardize` itself."""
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

    def __call__(self, inputs: Tensor) -> Tensor:
        return super().__call__(inputs if self.takes_raw_input else self._standardized(inputs))

    def standardize(self, inputs: Tensor) -> Tensor:
        """Return the input of `forward` standardised, which without `takes_raw_input` it is."""
        return self._standardized(inputs) if self.takes_raw_input else inputs

    def _standardized(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 2:
            return (inputs - self.mean) / self.std
        images = (inputs - self.mean[:, None, None]).div_(self.std[:, None, None])
        return images.contiguous(memory_format=torch.channels_last)

    def early_parameters(self) -> list[nn.Parameter]:
        """The parameters that stay fixed when only the last part of the network trains."""
        return []


def parameters_before_last_stage(model: nn.Module) -> list[nn.Parameter]:
    """Return those before the last stage of a network, or before a transformer's last block."""
    parameters = list(model.parameters())
    places = {parameter: place for place, parameter in enumerate(parameters)}
    timm_model: Any = getattr(model, "timm_model", model)
    stages = getattr(timm_model, "feature_info", [])
    if len(stages) > 1:
        # timm names the module that ends each stage, which may be an activation.
        modules = dict(timm_model.named_modules())
        through = list(modules)[: list(modules).index(stages[-2]["module"])]
        early = [each for name in through for each in modules[name].parameters(recurse=False)]
        early += modules[stages[-2]["module"]].parameters()
        return parameters[: max(places[each] for each in early) + 1]
    lists = [
        module
        for module in model.modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and len(module)
    ]
    require(lists, "Cannot find the last stage of this backbone. Choose another experiment.")
    blocks = max(lists, key=lambda module: sum(p.numel() for p in module.parameters()))
    return parameters[: places[next(blocks[-1].parameters())]]


def is_optional_weight(key: str) -> bool:
    """Whether given weights may lack `key`. The data supplies the statistics of the input."""
    return key.removeprefix("backbone.") in ("mean", "std") or key.endswith("num_batches_tracked")


def check_fit(
    expected: dict[str, Tensor], given: dict[str, Tensor], allows_extra: bool = False
) -> None:
    """Name the keys by which the weights `given` do not fit a network's `expected` ones."""
    problems = {
        "Missing": [key for key in expected if key not in given and not is_optional_weight(key)],
        "Of another shape": [
            f"{key} has shape {list(given[key].shape)}, not {list(value.shape)}"
            for key, value in expected.items()
            if key in given and given[key].shape != value.shape
        ],
    }
    extra = [key for key in given if key not in expected]
    if any(problems.values()) or (extra and not allows_extra):
        problems["Without a place"] = extra
        lists = [f"{title}: {first_few(keys)}." for title, keys in problems.items() if keys]
        raise InputError(
            f"The weights do not fit the network. {' '.join(lists)} "
            "Use weights that were trained with the same backbone and classes."
        )


def hash_weights(weights: dict[str, Tensor]) -> str:
    """Hash the values of `weights`, but not their names."""
    return digest(sorted(digest(value.float().cpu().numpy().ravel()) for value in weights.values()))
