"""k-means and spectral clustering of a run's frozen features, as results/baselines.json.

python -m experiments.baselines [key=value ...]
"""

import json
import sys
import warnings

import numpy as np
from sklearn.cluster import SpectralClustering

from byop_lightning.clustering.graph import plain_graph
from byop_lightning.clustering.groups import k_means
from byop_lightning.clustering.neighbors import centered
from byop_lightning.config.composing import compose
from byop_lightning.metrics import accuracies, matched_hits
from byop_lightning.runner.folders import source_commit
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.utils.hardware import describe
from experiments.record import BASELINES
from experiments.splits import FROZEN_HELD_OUT, TUNED


def score(classes: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """On the novel images alone, whose `classes` are from 0 up."""
    confusion = np.zeros((classes.max() + 1, clusters.max() + 1))
    np.add.at(confusion, (classes[classes >= 0], clusters[classes >= 0]), 1)
    sizes = confusion.sum(axis=1)
    scores = accuracies(matched_hits(confusion), sizes, sizes)
    return {f"traditional/novel_final{key}": round(scores[key], 4) for key in ("", "_macro")}


def main(overrides: list[str]) -> None:
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    results = {}
    for split in [*TUNED.values(), *FROZEN_HELD_OUT.values()]:
        plan = embed_data(plan_run(compose([*split.split(), *overrides])))
        data = plan.data
        points = centered(data.inputs[data.num_labeled :].numpy())
        count = len(np.unique(data.truth))
        classes = data.truth - data.num_base
        runs = {"k-means": [k_means(points, count, seed) for seed in range(3)]}
        graph = plain_graph(points, 15)
        graph.indices = graph.indices.astype("i4")
        graph.indptr = graph.indptr.astype("i4")
        options = {
            "affinity": "precomputed",
            "eigen_solver": "lobpcg",
            "eigen_tol": 1e-4,
            "n_init": 3,
        }
        runs["spectral"] = [
            SpectralClustering(count, random_state=s, **options).fit_predict(graph)
            for s in range(3)
        ]
        results[split] = {
            name: [score(classes, each) for each in seeds] for name, seeds in runs.items()
        }
    source = {"commit": source_commit(), "hardware": describe(plan.device), "seeds": [0, 1, 2]}
    BASELINES.write_text(json.dumps(source | {"splits": results}, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
