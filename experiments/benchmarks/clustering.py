"""The time of `ClassDiscovery` beside that of its peers, with the count unknown.

python -m experiments.benchmarks.clustering FOLDER

FOLDER holds birds.npz and plankton.npz. UMAP and EVoC come with `pip install ".[peers]"`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.neighbors import centered, nearest_of_each
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools import peers
from experiments.pools.large import large_split
from experiments.pools.splits import SETS, Split, split_of


def by_peer(peer: Callable[..., np.ndarray], split: Split, seed: int | None) -> np.ndarray:
    return peers.named(split, peer(centered(split.features), split.num_classes, seed))


# Without a seed, UMAP and EVoC use every core.
METHODS: dict[str, Callable[[Split], np.ndarray]] = {
    "`ClassDiscovery`": lambda split: ClassDiscovery().fit_predict(split.features, split.given),
    "UMAP + HDBSCAN": partial(by_peer, peers.umap_hdbscan, seed=None),
    "EVoC": partial(by_peer, peers.evoc, seed=None),
    "k-means, told the count": partial(by_peer, peers.k_means, seed=0),
}


def search_alone(split: Split) -> None:
    nearest_of_each(centered(split.features), 10)


def main(folder: Path) -> None:
    splits = {name.capitalize(): split_of(folder / f"{name}.npz", seed=0) for name in SETS}
    splits["100,000 rows"] = large_split(folder / "plankton.npz", 100_000)
    rows = []
    for name, method in METHODS.items():
        method(splits["Birds"])  # UMAP compiles another path for fewer than 4,096 rows.
        rows.append([name])
        for split in splits.values():
            start = measure.now()
            labels = method(split)
            rows[-1].append(
                f"{measure.now() - start:.1f} ({100 * split.score(labels)['all']:.1f}%)"
            )
    times = [measure.seconds(partial(search_alone, each)) for each in splits.values()]
    rows.append(["Our neighbour search alone", *(f"{each:.1f}" for each in times)])
    print(describe(choose_device()), end="\n\n")
    print(tabulate(rows, ["Seconds (accuracy)", *splits], "github"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
