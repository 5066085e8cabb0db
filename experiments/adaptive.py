"""`experiment=adaptive` from scratch: its ablation, and the data that it was not tuned on.

python -m experiments.adaptive [key=value ...] runs them all, with seed 0.
"""

import sys

from byop_lightning.cli.main import main

_CIFAR10 = "data=cifar10 recipe=laptop ir=10 experiment=adaptive"
ABLATION = {
    "`adaptive`": _CIFAR10,
    "Without the fine clusters": f"{_CIFAR10} stages.fine_clusters.epochs=0",
    "With the other methods' narrow network": f"{_CIFAR10} backbone.widths=[32,64,128,128]",
    "Without BYOP's labeler in the last stage": f"{_CIFAR10} labeler.sinkhorn_from=null",
    "Without the count": f"{_CIFAR10} num_novel=auto",
}
METHODS = ("uno", "uno_byop", "adaptive")
SPLITS = {
    "CIFAR-10, 1": ("data=cifar10 ir=1 data.head_size=500", ("uno", "adaptive")),
    "CIFAR100-20, 10": ("data=cifar100_20 ir=10", METHODS),
    "CIFAR100-20, 100": ("data=cifar100_20 ir=100", METHODS),
    "Fashion-MNIST, 10": ("data=fashion_mnist ir=10", METHODS),
    "Fashion-MNIST, 100": ("data=fashion_mnist ir=100", METHODS),
}


def commands_of(title: str) -> dict[str, str]:
    """Return the command of each method that runs on one of the `SPLITS`."""
    split, methods = SPLITS[title]
    return {method: f"{split} recipe=laptop experiment={method}" for method in methods}


if __name__ == "__main__":
    commands = [*ABLATION.values(), *(x for title in SPLITS for x in commands_of(title).values())]
    shared = ["-m", "seed=0", "hydra.sweep.dir=multirun/adaptive", *sys.argv[1:]]
    sys.exit(max([main([*shared, *command.split()]) for command in commands]))
