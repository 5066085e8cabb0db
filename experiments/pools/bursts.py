"""What whole bursts in the pool do to the other images, with and without their groups.

python -m experiments.pools.bursts FOLDER

FOLDER holds signs_bursts.npz, which experiments/pools/embedding.py makes from the images of signs.
"""

import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery
from experiments.pools.splits import split_classes

SEEDS = range(6)
USUAL_FRAMES = ("00015", "00025")


def accuracy(file: Path, seed: int, has_bursts: bool, has_groups: bool) -> float:
    """Score the pool's usual two frames of each sign. The other frames have no labels."""
    with np.load(file) as arrays:
        features = arrays["features"].astype(np.float32)
        classes = arrays["classes"]
        signs, _, frames = np.char.rpartition(arrays["files"], "_").T
    is_usual = np.isin(frames.astype("U5"), USUAL_FRAMES)
    usual = np.flatnonzero(is_usual)
    split = split_classes(features[usual], classes[usual], seed)
    rows = usual[split.rows]
    if has_bursts:
        rows = np.r_[rows, np.flatnonzero(~is_usual)]
    given = np.r_[split.given, np.full(len(rows) - len(usual), -1)]
    labels = ClassDiscovery().fit_predict(
        features[rows], given, signs[rows] if has_groups else None
    )
    return 100 * split.score(labels[: len(usual)])["all"]


def main(folder: Path) -> None:
    rows = []
    for title, has_bursts, has_groups in [
        ("Two frames of each sign", False, False),
        ("The same, with groups", False, True),
        ("With 40 whole bursts", True, False),
        ("The same, with groups", True, True),
    ]:
        scores = [accuracy(folder / "signs_bursts.npz", x, has_bursts, has_groups) for x in SEEDS]
        rows.append([title, np.mean(scores[:3]), np.mean(scores[3:])])
    print(tabulate(rows, ["Pool", "Seeds 0 to 2", "Seeds 3 to 5"], "github", ".1f"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
