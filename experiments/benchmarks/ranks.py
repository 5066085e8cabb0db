"""Embedding on two ranks of one thread each, beside one such rank.

python -m experiments.benchmarks.ranks IMAGE_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.walking import find_images
from byop_lightning.runner.ranks import spawn_ranks
from byop_lightning.utils.ranks import on_each_rank, rank
from experiments.benchmarks import measure

COUNT = 240


def timed(paths: list[Path], out: Path) -> None:
    """Embed `paths` into an empty cache. The clock starts once every rank has its model."""
    backbone = PretrainedBackbone("facebook/dinov2-small")
    encoder = on_each_rank(lambda: FeatureEncoder(backbone, out.parent, "cpu", is_shared=True))
    start = measure.now()
    features = encoder(paths).inputs
    if rank() == 0:
        np.savez(out, seconds=measure.now() - start, features=features)


def main(folder: Path) -> None:
    torch.set_num_threads(1)  # The ranks share out the threads of this process.
    paths = find_images(folder)[:COUNT]
    results = {}
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "out.npz")
            spawn_ranks(partial(timed, paths, out), count, "cpu")
            results[count] = dict(np.load(out))
    rows = [
        [
            count,
            COUNT / x["seconds"],
            results[1]["seconds"] / x["seconds"],
            np.abs(x["features"] - results[1]["features"]).max(),
        ]
        for count, x in results.items()
    ]
    headers = ["Ranks", "Images a second", "Speed-up", "Largest change in a feature"]
    print(tabulate(rows, headers, "github", floatfmt=("d", ".2f", ".2f", "g")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
