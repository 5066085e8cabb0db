"""The class sizes of a long-tailed split."""

import numpy as np

PROFILES = ("exponential", "step", "power", "random")


def class_sizes(
    num_classes: int, largest: int, ratio: float, profile: str = "exponential"
) -> list[int]:
    """Sizes that fall from `largest` to `largest / ratio`. The paper's profile is exponential."""
    if num_classes == 1:
        return [largest]
    ranks = np.arange(num_classes)
    # How far down each class lies, from 0 to 1, on a logarithmic scale.
    depths = {
        "exponential": ranks / (num_classes - 1),
        "step": ranks >= num_classes / 2,
        "power": np.log(ranks + 1) / np.log(num_classes),
        "random": np.random.default_rng(0).permutation(
            np.r_[0, np.random.default_rng(1).random(num_classes - 2), 1]
        ),
    }[profile]
    return [int(largest * (1 / ratio) ** float(depth)) for depth in depths]
