"""`ClassDiscovery` beside the usual tools on real pools, as results/pools.json.

python -m experiments.pools.accuracy FOLDER [METHOD ...]

FOLDER holds the sets of docs/pools.md. With methods named, only those are run again.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.neighbors import centered, search
from byop_lightning.runner.folders import source_commit
from experiments.pools.peers import PEERS, SEMI_SUPERVISED, named, semi_supervised_k_means
from experiments.pools.splits import ALL_SETS, AMOUNTS, BROAD_SETS, Split, split_of
from experiments.record import RESULTS

FILE = RESULTS / "pools.json"
OURS = "ClassDiscovery"
METHODS = (*PEERS, SEMI_SUPERVISED, OURS)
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
    pool = split.given < 0
    hits = split.hits_by_name(model.labels_)[pool]
    confidence = model.confidence_[pool]
    return scores | {
        "calibration_error": calibration_error(hits, confidence),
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


def measure(method: str, file: Path, seed: int) -> dict[str, Scores]:
    """Return the scores at each amount of labels."""
    splits = {amount: split_of(file, seed, amount=amount) for amount in AMOUNTS}
    if method == SEMI_SUPERVISED:
        return {amount: x.score(semi_supervised_k_means(x, seed)) for amount, x in splits.items()}
    if method in PEERS:
        # A peer's clusters do not depend on the labels, so all amounts share them.
        whole = splits["none"]
        clusters = PEERS[method](centered(whole.features), whole.num_classes, seed)
        clusters = clusters[np.argsort(whole.rows)]
        return {amount: x.score(named(x, clusters[x.rows])) for amount, x in splits.items()}
    scores = {amount: ours(split) for amount, split in splits.items()}
    if file.stem in ALL_SETS:
        scores["usual"] |= only_known(splits["usual"]) | unseen_kinds(splits["usual"], seed)
        scores["closed"] = ours(split_of(file, seed, is_open=False))
    return scores


def rounded(scores: Scores) -> Scores:
    return {key: round(float(value), 4) for key, value in scores.items()}


def read_records(file: Path) -> list[dict[str, Any]]:
    return json.loads(file.read_text()) if file.exists() else []


def write_records(file: Path, records: list[dict[str, Any]]) -> None:
    file.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


def main(folder: Path, methods: list[str]) -> None:
    commit = source_commit()
    for method in methods:
        records = [
            {"method": method, "set": name, "seed": seed, "commit": commit}
            | {
                amount: rounded(scores)
                for amount, scores in measure(method, folder / f"{name}.npz", seed).items()
            }
            for name in (*ALL_SETS, *BROAD_SETS)
            for seed in SEEDS
        ]
        others = [each for each in read_records(FILE) if each["method"] != method]
        write_records(FILE, others + records)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(METHODS))
