"""What the pass in 8 bits costs in accuracy, from real images, as results/rounding.json.

python -m experiments.pools.rounding POOLS IMAGES [SET ...]

The arguments are those of features.py. Both passes choose their features and their merging as a run
does. The signs are labelled by whole bursts, so that no labelled sign is also in the pool.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from byop_lightning import ClassDiscovery
from byop_lightning.config.composing import compose
from byop_lightning.embedding.choosing import settle
from byop_lightning.runner.folders import source_commit
from byop_lightning.runner.own_data import load_encoder
from byop_lightning.utils.machine import keep_freed_memory
from experiments.pools.accuracy import read_records, rounded, write_records
from experiments.pools.features import images_of
from experiments.pools.splits import ALL_SETS, Split, split_classes
from experiments.record import RESULTS

FILE = RESULTS / "rounding.json"
SEEDS = range(8)


def split_of_signs(paths: list[Path], seed: int) -> Split:
    """Take the usual split, but label both frames of half as many signs."""
    bursts = np.array([f"{path.parent.name}/{path.name[:5]}" for path in paths])
    split = split_classes(np.arange(len(paths)), np.array([x.parent.name for x in paths]), seed)
    bursts = bursts[split.rows]
    for label in range(split.num_known):
        rows = np.flatnonzero(split.given == label)
        chosen = list(dict.fromkeys(bursts[rows]))[: -(-len(rows) // 2)]
        split.given[rows] = -1
        split.given[np.isin(bursts, chosen)] = label
    return split


def main(pools: Path, images: Path, sets: list[str]) -> None:
    keep_freed_memory()
    config = compose(["data=folder"])
    encoder = load_encoder(config)
    for name in sets:
        paths = images_of(pools, images, name)
        classes = np.array([path.parent.name for path in paths])
        records = []
        for seed in SEEDS:
            split = split_classes(np.arange(len(paths)), classes, seed)
            split = split_of_signs(paths, seed) if name == "signs" else split
            own = [paths[row] for row in split.rows]
            for may_round in (False, True):
                chosen = settle(
                    encoder,
                    config["model"],
                    images=own,
                    labels=split.given,
                    groups=[""] * len(own),
                    may_round=may_round,
                )
                labels = ClassDiscovery().fit_predict(chosen(own).inputs.numpy(), split.given)
                about = {"set": name, "seed": seed, "commit": source_commit()}
                about |= {"precision": chosen.precision, "features": chosen.extraction.features}
                records.append(about | rounded(split.score(labels)))
        with FileLock(Path(tempfile.gettempdir(), "rounding.json.lock")):
            write_records(FILE, [x for x in read_records(FILE) if x["set"] != name] + records)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(ALL_SETS))
