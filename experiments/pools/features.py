"""From real images to classes, with each model and each kind of features, as results/features.json.

python -m experiments.pools.features POOLS IMAGES VARIANT [SET ...]

IMAGES holds a folder for each set, with a folder for each class. Of those, the files that
POOLS/SET.npz lists are taken. VARIANT is a key of VARIANTS. All passes are in float.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from byop_lightning import ClassDiscovery
from byop_lightning.config.composing import compose
from byop_lightning.embedding.choosing import settle
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.runner.folders import source_commit
from byop_lightning.runner.own_data import load_encoder
from byop_lightning.utils.machine import keep_freed_memory
from experiments.pools.accuracy import read_records, rounded, write_records
from experiments.pools.splits import ALL_SETS, split_classes
from experiments.record import RESULTS

FILE = RESULTS / "features.json"
UNTUNED_SETS = ("cifar100", "fashion")
"""experiments/pools/samples.py writes their images."""
THINNED = "plankton_third"
"""Every third image of that pool. It stands in where the large models are compared."""
VARIANTS = {
    "default": [],
    "pooled": ["model.features=pooled"],
    "dinov2-base": ["model.name=facebook/dinov2-base"],
    "siglip2": ["model.name=google/siglip2-base-patch16-224"],
}
SEEDS = range(3)
AMOUNTS = ("usual", "few")


def images_of(pools: Path, images: Path, name: str) -> list[Path]:
    """List a set's images. Where it has a list of files, their endings may have changed since."""
    if name == THINNED:
        return images_of(pools, images, "plankton")[::3]
    found = sorted((images / name).absolute().glob("*/[!.]*"))
    if name not in ALL_SETS:
        return found
    by_stem = {(path.parent.name, path.stem): path for path in found}
    with np.load(pools / f"{name}.npz") as arrays:
        listed = [(Path(file).parent.name, Path(file).stem) for file in arrays["files"]]
    return [by_stem[key] for key in listed if key in by_stem]


def measure(
    encoder: FeatureEncoder, model: dict[str, Any], paths: list[Path]
) -> Iterator[dict[str, Any]]:
    """Take the steps of a run on own images for each split, without its files."""
    classes = np.array([path.parent.name for path in paths])
    for amount in AMOUNTS:
        for seed in SEEDS:
            split = split_classes(np.arange(len(paths)), classes, seed, amount=amount)
            images = [paths[row] for row in split.rows]
            chosen = settle(
                encoder,
                model,
                images=images,
                labels=split.given,
                groups=[""] * len(images),
                may_round=False,
            )
            labels = ClassDiscovery().fit_predict(chosen(images).inputs.numpy(), split.given)
            yield {
                "amount": amount,
                "seed": seed,
                "features": chosen.extraction.features,
                "merging": chosen.extraction.merging,
                "precision": chosen.precision,
                **rounded(split.score(labels)),
            }


def main(pools: Path, images: Path, variant: str, sets: list[str]) -> None:
    keep_freed_memory()
    config = compose(["data=folder", *VARIANTS[variant]])
    encoder = load_encoder(config)
    for name in sets:
        about = {"variant": variant, "set": name, "commit": source_commit()}
        paths = images_of(pools, images, name)
        records = [about | each for each in measure(encoder, config["model"], paths)]
        with FileLock(
            Path(tempfile.gettempdir(), "features.json.lock")
        ):  # One may run on each core.
            others = [x for x in read_records(FILE) if (x["variant"], x["set"]) != (variant, name)]
            write_records(FILE, others + records)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:] or list(ALL_SETS))
