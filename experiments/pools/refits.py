"""The time of a first fit, beside that of a warm refit with its next questions.

python -m experiments.pools.refits FOLDER [ROWS ...]

A pool that is larger than the plankton is filled with noisy mixtures of two images of a class.
"""

import statistics
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools.splits import Split, split_of

QUESTIONS, ROUNDS = 60, 5


def grown(split: Split, size: int) -> Split:
    random, extra = np.random.default_rng(0), max(0, size - len(split.truth))
    by_class, sizes = np.argsort(split.truth, kind="stable"), np.bincount(split.truth)
    truth = random.choice(split.truth, extra)
    first, second = (
        split.features[by_class[(sizes.cumsum() - sizes)[truth] + random.integers(sizes[truth])]]
        for _ in range(2)
    )
    noise = random.standard_normal(first.shape, np.float32) * split.features.std(axis=0) / 2
    features = np.r_[split.features, (first + second) / 2 + noise]
    return Split(features, np.r_[split.truth, truth], np.r_[split.given, np.full(extra, -1)])


def warm_seconds(model: ClassDiscovery, split: Split) -> float:
    given, rows, times = (
        split.given.copy(),
        model.fit(split.features, split.given).suggest(QUESTIONS),
        [],
    )
    for _ in range(ROUNDS):
        given[rows], start = split.truth[rows], measure.now()
        rows = model.fit(split.features, given).suggest(QUESTIONS)
        times.append(measure.now() - start)
    return statistics.median(times)


def main(folder: Path, sizes: list[int]) -> None:
    plankton, rows = split_of(folder / "plankton.npz", seed=0), []
    ClassDiscovery().fit(plankton.features[:1000], plankton.given[:1000])  # Loads the libraries.
    for size in sizes:
        split, model, start = grown(plankton, size), ClassDiscovery(warm_start=True), measure.now()
        model.fit(split.features, split.given)
        first = measure.now() - start
        warm = [warm_seconds(model.set_params(num_novel=count), split) for count in ("auto", 0)]
        cells = (f"{each:.2f} ({each / first:.1%})" for each in warm)
        rows.append([len(split.truth), first, *cells, measure.take_peak_gigabytes()])
    print(describe(choose_device()), end="\n\n")
    headers = ["Rows", "First fit, s", "Warm, `auto`", "Warm, `num_novel=0`", "Peak GB"]
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])) or [0, 100_000])
