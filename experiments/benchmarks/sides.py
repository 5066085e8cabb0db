"""Accuracy against time, for the sizes at which the model can see an image.

python -m experiments.benchmarks.sides PLANKTON_FOLDER CIFAR100_TEST_FOLDER

Each holds a folder for each class. It takes every fourth plankton image, and 25 a class of CIFAR.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery, PretrainedBackbone, embed
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.utils.allocator import keep_freed_memory
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools.splits import split_classes

SIDES = (112, 154, 224)
SEEDS = range(6)
TIMED = 128


def accuracy(paths: list[Path], side: int) -> str:
    features = embed(paths, side=side)
    classes = np.array([each.parent.name for each in paths])
    splits = [split_classes(features, classes, seed) for seed in SEEDS]
    scores = [x.score(ClassDiscovery().fit_predict(x.features, x.given)) for x in splits]
    return "{:.1f} ({:.1f})".format(*np.mean([[x["all"], x["macro"]] for x in scores], 0) * 100)


def images_a_second(paths: list[Path], side: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        encoder = FeatureEncoder(PretrainedBackbone("facebook/dinov2-small", side), cache)
        return TIMED / measure.seconds(partial(encoder, paths[:TIMED]))


def main(plankton: Path, cifar: Path) -> None:
    keep_freed_memory()
    sets = (
        sorted(plankton.glob("*/*.jpg"))[::4],
        [path for each in sorted(cifar.iterdir()) for path in sorted(each.iterdir())[:25]],
    )
    rows = [[s, images_a_second(sets[0], s), *(accuracy(x, s) for x in sets)] for s in SIDES]
    print(describe(choose_device()), end="\n\n")
    print(tabulate(rows, ["Side", "Images a second", "Plankton", "CIFAR-100"], "github", ".1f"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
