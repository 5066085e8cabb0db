"""How well `label_free/score` chooses between `uno` and four values of BYOP's mu.

python -m experiments.label_free POOLS [key=value ...]

POOLS holds NAME.npz, with `features` and `classes`, for each real set.
"""

import sys
from pathlib import Path

import numpy as np

from byop_lightning.cli.main import main
from byop_lightning.sweeps.summary import find_runs
from experiments.pools.accuracy import write_records
from experiments.record import RESULTS

RESULT_FILE = RESULTS / "label_free.json"
SWEEP_DIR = Path("multirun/label_free")
RATIOS = (1, 10, 100)
SETTINGS = ("experiment=uno,uno_byop", "mu=0.5,0.9,0.99,0.999")
SEEDS = "seed=0,1"
DESIGNED_ON = ("Digits", "Fashion-MNIST", "CIFAR100-20", "Plankton")
HELD_OUT = ("CIFAR100-50", "Signs", "Trash")
MIN_CLASS_SIZE = 60
"""Smaller classes of a real set are left out, since they would leave a balanced split no images."""
_SCORES = ("traditional/novel", "traditional/novel_macro", "label_free/score")


def split_of(name: str, ratio: int, pools: Path) -> list[str]:
    """Return the overrides of a data set at a ratio. All but digits are frozen features."""
    if name == "Digits":
        return ["data=digits", f"ir={ratio}"]
    frozen = ["recipe=frozen", "data.test_size=10", f"ir={ratio}"]
    if name == "Fashion-MNIST":
        return ["data=fashion_mnist", "data.head_size=200", *frozen]
    if name.startswith("CIFAR"):
        size = ["data.head_size=50"] if ratio == 1 else []
        return [f"data={name.lower().replace('-', '_')}", *size, *frozen]
    file = _large_classes(pools / f"{name.lower()}.npz")
    return ["data=class_features", f"data.file={file}", "data.head_size=null", *frozen]


def _large_classes(source: Path) -> Path:
    arrays = np.load(source)
    _, numbers, sizes = np.unique(arrays["classes"], return_inverse=True, return_counts=True)
    is_kept = sizes[numbers] >= MIN_CLASS_SIZE
    file = SWEEP_DIR.absolute() / source.name
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        np.savez(file, features=arrays["features"][is_kept], classes=arrays["classes"][is_kept])
    return file


def run(name: str, pools: Path, overrides: list[str]) -> list[dict]:
    folder = SWEEP_DIR / name
    for ratio in RATIOS:
        options = [*split_of(name, ratio, pools), *SETTINGS, SEEDS, *overrides]
        if "data=class_features" in options or name == "Digits":
            options = [each for each in options if not each.startswith("data.root=")]
        if main(["-m", f"hydra.sweep.dir={folder}", *options]):
            sys.exit(1)
    return [
        {
            "data": name,
            "ir": each.config["ir"],
            "mu": each.config["prior"].get("mu"),
            "seed": each.config["seed"],
            **{key: round(each.scores[key], 4) for key in _SCORES},
        }
        for each in find_runs(folder)
    ]


if __name__ == "__main__":
    names = (*DESIGNED_ON, *HELD_OUT)
    runs = [each for name in names for each in run(name, Path(sys.argv[1]), sys.argv[2:])]
    write_records(RESULT_FILE, runs)
