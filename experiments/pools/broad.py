"""Add sets with few and broad classes to a folder of sets.

python -m experiments.pools.broad FOLDER [key=value ...]

Three come from the balanced splits of docs/results.md, whose embedding they share. Two join the
classes of grocery.npz and signs.npz, which FOLDER must hold.
"""

import re
import sys
from pathlib import Path

import numpy as np

from byop_lightning.config.composing import compose
from byop_lightning.runner.preparation import embed_data, plan_run
from experiments.splits import FROZEN_HELD_OUT

SUPERCLASSES = """
4 1 14 8 0 6 7 7 18 3 3 14 9 18 7 11 3 9 7 11 6 11 5 10 7 6 13 15 3 15 0 11 1 10 12 14 16 9 11 5
5 19 8 8 15 13 14 17 18 10 16 4 17 4 2 0 17 4 18 17 10 3 2 12 12 16 12 1 9 19 2 10 0 1 16 12 9 13
15 13 16 19 2 4 6 19 5 5 8 19 18 1 2 15 6 0 17 8 14 13
"""
"""CIFAR-100's own coarse label of each class, in alphabetical order (Krizhevsky, 2009)."""
GOODS = {
    "juice": "Juice|Tropicana",
    "yoghurt": "ghurt",
    "sour cream": "Sour-Cream",
    "milk": "Milk",
    "apple": "Delicious|Granny|Pink-Lady|Royal-Gala",
    "pear": "Anjou|Conference|Kaiser",
    "melon": "[Mm]elon|Cantaloupe",
    "pepper": "Pepper",
    "potato": "Potato",
    "tomato": "Tomato",
}
"""A grocery class joins the first kind that its name matches. The others stay as they are."""
SIGN_FAMILIES = {
    "prohibition": [*range(6), *range(7, 11), 15, 16],
    "end of a limit": [6, 32, 41, 42],
    "danger": [11, *range(18, 32)],
    "direction": range(33, 41),
}


def benchmark_set(split: str, overrides: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and the classes of a split's training images."""
    command = [*FROZEN_HELD_OUT[split].split(), "data.test_size=10", *overrides]
    data = embed_data(plan_run(compose(command))).data
    return data.inputs.numpy(), np.r_[data.labels[: data.num_labeled], data.truth]


def kind_of_goods(name: str) -> str:
    return next((kind for kind, pattern in GOODS.items() if re.search(pattern, name)), name)


def family_of_sign(name: str) -> str:
    return next((kind for kind, signs in SIGN_FAMILIES.items() if int(name) in signs), name)


def main(folder: Path, overrides: list[str]) -> None:
    for name, source, kind_of in [
        ("goods", "grocery", kind_of_goods),
        ("sign_families", "signs", family_of_sign),
    ]:
        with np.load(folder / f"{source}.npz") as fine:
            kinds = [kind_of(each) for each in fine["classes"]]
            np.savez(folder / f"{name}.npz", features=fine["features"], classes=kinds)
    for name, split in [("cifar10", "CIFAR-10, 1"), ("fashion", "Fashion-MNIST, 1")]:
        features, classes = benchmark_set(split, overrides)
        np.savez(folder / f"{name}.npz", features=features, classes=classes)
    features, classes = benchmark_set("CIFAR100-50, 1", overrides)
    superclasses = np.array(SUPERCLASSES.split(), int)[classes]
    np.savez(folder / "superclasses.npz", features=features, classes=superclasses)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
