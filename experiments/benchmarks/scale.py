"""Time, memory and accuracy of `ClassDiscovery`, from 100,000 rows to a million.

python -m experiments.benchmarks.scale FOLDER

FOLDER holds birds.npz and plankton.npz. Each case is a process of its own.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.estimator import fitted_rows
from byop_lightning.clustering.neighbors import search
from byop_lightning.utils.blocks import blocks
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools.large import large_split, smallest_classes
from experiments.pools.splits import SETS

SIZES = (100_000, 1_000_000)
CHECKED = 500


def recall(model: ClassDiscovery) -> float:
    """Return the share of some rows' true neighbours that the fit has found."""
    index = fitted_rows(model).index
    rows = np.unique(index.stand_ins)
    queries = index.points_at(rows[:CHECKED])
    count = index.nearest.shape[1]
    best = [search(index.points_at(rows[x]), count + 1, queries)[1] for x in blocks(len(rows))]
    last = np.sort(np.hstack(best))[:, -count - 1, None]
    found = index.points_at(rows[index.nearest[:CHECKED].ravel()])
    cosines = np.einsum("nd,nkd->nk", queries, found.reshape(CHECKED, count, -1))
    return (cosines >= last - 1e-5).mean()


def run(file: Path, size: int) -> list[object]:
    split = large_split(file, size)
    ClassDiscovery().fit(split.features[:2000])  # Loads the libraries.
    model = ClassDiscovery()
    seconds = measure.seconds(lambda: model.fit(split.features, split.given))
    peak = measure.take_peak_gigabytes()
    scores = split.score(model.labels_)
    return [
        file.stem,
        size,
        seconds,
        peak,
        f"{recall(model):.0%}",
        f"{100 * scores['all']:.1f} ({100 * scores['macro']:.1f})",
        f"{model.num_novel_} of {split.num_classes - split.num_known}",
        sum(score >= 0.5 for score in smallest_classes(split, model.labels_)),
    ]


def main(folder: Path) -> None:
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = [
            pool.submit(run, folder / f"{name}.npz", n).result() for name in SETS for n in SIZES
        ]
    print(describe(choose_device()), end="\n\n")
    headers = [
        "Like",
        "Rows",
        "Seconds",
        "Peak GB",
        "Recall",
        "Accuracy",
        "Clusters",
        "Smallest ten",
    ]
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
