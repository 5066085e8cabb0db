"""What each step of the rule is worth, as results/ablation.json.

python -m experiments.pools.ablation FOLDER

Each variant leaves out one step, mostly by a parameter that makes it do nothing.
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from byop_lightning import ClassDiscovery, GraphClustering, KnownOrNew, Whitening
from byop_lightning.runner.folders import source_commit
from experiments.pools.accuracy import write_records
from experiments.pools.splits import ALL_SETS, AMOUNTS, split_of
from experiments.record import RESULTS

FILE = RESULTS / "ablation.json"
SETS = (*ALL_SETS, "cifar10", "fashion")
SEEDS = (0, 1)
WHOLE = "The whole rule"
VARIANTS: dict[str, dict[str, Any]] = {
    WHOLE: {},
    "Whitening (`shrinkage`)": {"whitening": Whitening(1e6)},
    "Whitening by the labels (`neighbor_weight`)": {"whitening": Whitening(neighbor_weight=1e9)},
    "Whitening by the neighbours": {"whitening": Whitening(neighbor_weight=1e-3)},
    "Whitening each label without its fold (`n_folds`)": {"whitening": Whitening(n_folds=1)},
    "Averaging rows with their neighbours (`n_steps`)": {"clustering": GraphClustering(n_steps=0)},
    "Averaging with fewer, given labels (`n_close`)": {"clustering": GraphClustering(n_close=30)},
    "Fading links to unlike rows": {"graph.likeness": np.ones_like},
    "Fading links between tight knots": {"graph.REACH": 1e9},
    "Smoothing the chance of being known (`n_steps`)": {"known": KnownOrNew(n_steps=0)},
    "Leaning towards known classes (`threshold`)": {"known": KnownOrNew(1)},
    "Sharing density between classes (`prior_labels`)": {"known": KnownOrNew(prior_labels=1e-3)},
    "Claims (`claim`)": {"known": KnownOrNew(claim=9)},
    "Finding the known classes again (`tolerance`)": {"clustering": GraphClustering(tolerance=1e3)},
    "The ceiling on the limit (`max_cost`)": {"clustering": GraphClustering(max_cost=1e3)},
    "A limit that follows the clusters' size (`cost_per_row`)": {
        "graph_clustering.GraphClustering._typical_size": lambda *_: 30,
    },
    "Absorbing strays": {"graph_clustering._without_strays": lambda parts, *_: parts},
}
"""A key is an argument of `ClassDiscovery`, or a name in `byop_lightning.clustering` to replace."""


def accuracy(file: Path, amount: str, variant: dict[str, Any]) -> float:
    steps = {key: value for key, value in variant.items() if "." not in key}
    # Without labels, all seeds give one result.
    splits = [
        split_of(file, seed, amount=amount) for seed in SEEDS[: 1 if amount == "none" else None]
    ]
    with ExitStack() as stack:
        for key in variant.keys() - steps.keys():
            stack.enter_context(patch(f"byop_lightning.clustering.{key}", variant[key]))
        model = ClassDiscovery(**steps)
        scores = [x.score(model.fit_predict(x.features, x.given))["all"] for x in splits]
    return round(float(np.mean(scores)), 4)


def main(folder: Path) -> None:
    commit = source_commit()
    records = []
    for title, variant in VARIANTS.items():
        scores = {
            amount: {name: accuracy(folder / f"{name}.npz", amount, variant) for name in SETS}
            for amount in AMOUNTS
        }
        records.append({"without": title, "commit": commit} | scores)
        write_records(FILE, records)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
