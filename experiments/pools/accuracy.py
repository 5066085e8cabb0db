"""`ClassDiscovery` beside the usual tools on real pools, as results/pools.json.

python -m experiments.pools.accuracy FOLDER [METHOD ...]

FOLDER holds birds.npz and plankton.npz. With methods named, only those are run again.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.neighbors import search
from byop_lightning.runner.environment import source_commit
from experiments.pools.peers import PEERS
from experiments.pools.splits import SETS, Split, split_of
from experiments.record import RESULTS

FILE = RESULTS / "pools.json"
OURS = "ClassDiscovery"
SEEDS = range(6)
Scores = dict[str, float]


def calibration_error(hits: np.ndarray, confidence: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over ten bins of equal width."""
    bins = (confidence * 10).astype(int).clip(max=9)
    return np.abs(np.bincount(bins, confidence - hits)).sum() / len(hits)


def ours(split: Split) -> Scores:
    model = ClassDiscovery().fit(split.features, split.given)
    scores = split.score(model.labels_) | model.count_._asdict()
    scores["true_count"] = split.num_classes - split.num_known
    if "known" not in scores:
        return scores
    pool = split.given < 0
    hits = split.hits(model.labels_)[pool]
    confidence = model.confidence_[pool]
    is_named = np.isin(model.labels_[pool], range(split.num_known))
    return scores | {
        "calibration_error": calibration_error(hits[is_named], confidence[is_named]),
        "auroc_named": roc_auc_score(hits[is_named], confidence[is_named]),
        "auroc": roc_auc_score(hits, confidence),
    }


def only_known(split: Split) -> Scores:
    """Leave out the new classes, and see how much of the pool is still called new."""
    split = split.of_rows(split.truth < split.num_known)
    labels = ClassDiscovery().fit_predict(split.features, split.given)
    return {"called_new": (labels[split.given < 0] >= split.num_known).mean()}


def unseen_kinds(split: Split, seed: int) -> Scores:
    """Withhold a quarter of the classes, and a fifth of the other images, and then judge both."""
    random = np.random.default_rng(seed)
    is_unseen = np.isin(
        split.truth, random.permutation(split.num_classes)[: split.num_classes // 4]
    )
    is_later = is_unseen | (random.random(len(is_unseen)) < 0.2)
    fitted = split.of_rows(~is_later)
    later = split.features[is_later]
    is_unseen = is_unseen[is_later]
    model = ClassDiscovery().fit(fitted.features, fitted.given)
    is_flagged = model.predict(later) < 0
    similarity = search(unit_rows(fitted.features), 1, unit_rows(later))[1][:, 0]
    return {
        "novelty_auroc": roc_auc_score(is_unseen, model.novelty(later)),
        "neighbor_auroc": roc_auc_score(is_unseen, -similarity),
        "unseen_flagged": is_flagged[is_unseen].mean(),
        "seen_flagged": is_flagged[~is_unseen].mean(),
    }


def measure(method: str, file: Path, is_open: bool, seed: int) -> Scores:
    split = split_of(file, seed, is_open)
    if method != OURS:
        scores = split.score(PEERS[method](split, seed))
    else:
        scores = ours(split) | (only_known(split) | unseen_kinds(split, seed) if is_open else {})
    return {key: round(float(value), 4) for key, value in scores.items()}


def main(folder: Path, methods: list[str]) -> None:
    results = json.loads(FILE.read_text()) if FILE.exists() else {}
    for method in methods:
        results[method] = {"commit": source_commit()} | {
            f"{name}, {pool}": [
                measure(method, folder / f"{name}.npz", pool == "open", s) for s in SEEDS
            ]
            for name in SETS
            for pool in ("open", "closed")
        }
        FILE.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or [OURS, *PEERS])
