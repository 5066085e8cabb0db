"""The time of a first fit, beside that of a warm refit with its next questions.

python -m experiments.pools.refits FOLDER [ROWS ...]

0 rows stands for the real plankton. Other pools are drawn to resemble it.
"""

import statistics
import sys
from pathlib import Path

from tabulate import tabulate

from byop_lightning import ClassDiscovery
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools.large import large_split
from experiments.pools.splits import Split, split_of

QUESTIONS = 60
ROUNDS = 5


def warm_seconds(model: ClassDiscovery, split: Split) -> float:
    given = split.given.copy()
    rows = model.fit(split.features, split.given).suggest(QUESTIONS)
    times = []
    for _ in range(ROUNDS):
        given[rows] = split.truth[rows]
        start = measure.now()
        rows = model.fit(split.features, given).suggest(QUESTIONS)
        times.append(measure.now() - start)
    return statistics.median(times)


def main(folder: Path, sizes: list[int]) -> None:
    plankton = split_of(folder / "plankton.npz", seed=0)
    rows = []
    ClassDiscovery().fit(plankton.features[:1000], plankton.given[:1000])  # Loads the libraries.
    for size in sizes:
        split = large_split(folder / "plankton.npz", size) if size else plankton
        model = ClassDiscovery(warm_start=True)
        start = measure.now()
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
