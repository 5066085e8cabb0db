"""Every method alone on the same open pools, as results/leaderboard.json.

python -m experiments.leaderboard POOLS [SET ...]

POOLS holds the sets of docs/pools.md. A run that is recorded already is not repeated, so this can
be stopped at any time, and one copy can run on each core.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from filelock import FileLock

from byop_lightning.cli.main import main as run_command
from byop_lightning.config.composing import compose
from byop_lightning.config.effects import effective_settings
from byop_lightning.config.settings import without_added_keys
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.utils.machine import processor_name
from byop_lightning.utils.storage import digest
from experiments.pools.accuracy import read_records, rounded, write_records
from experiments.pools.splits import ALL_SETS, Split, split_of
from experiments.record import RESULTS

FILE = RESULTS / "leaderboard.json"
CIFAR = "cifar100"
CIFAR_SPLIT = "data=gcd_cifar100 recipe=frozen ir=100 data.test_size=10"
SETS = (*ALL_SETS, CIFAR)
SEEDS = (3, 4, 5)
"""Nothing was tuned on these."""
ENTROPY_WEIGHTS = (0.5, 1, 2, 4)
"""SimGCD's authors use the last three on their data sets. A long tail may want less."""
WEIGHTED = {
    f"simgcd, w = {weight}": f"experiment=simgcd method.entropy_weight={weight}"
    for weight in ENTROPY_WEIGHTS
}
METHODS = {
    **{name: f"experiment={name} standalone=true" for name in ("uno", "uno_byop")},
    **{name: f"experiment={name} standalone=true" for name in ("comex", "comex_byop")},
    **WEIGHTED,
    "simgcd_byop": "experiment=simgcd_byop",
    "simgcd prior=graph": "experiment=simgcd prior=graph",
    "ClassDiscovery": "experiment=adaptive",
}
_SHARED = ["data=features", "precision=float32", "accelerator=cpu", "logger=none"]


def settings_hash(method: str) -> str:
    """Hash what a method's runs read, so that a changed recipe shows no stale result."""
    config = compose([*_SHARED, *METHODS[method].split()])
    return digest(without_added_keys(effective_settings(config)))[:8]


def load_split(pools: Path, name: str, seed: int) -> Split:
    """Return a pool with the usual labels, or the field's split of CIFAR-100 for any seed."""
    if name != CIFAR:
        return split_of(pools / f"{name}.npz", seed)
    data = embed_data(plan_run(compose(CIFAR_SPLIT.split()))).data
    truth = np.r_[data.labels[: data.num_labeled], data.truth]
    return Split(data.inputs.numpy(), truth, data.labels)


def measure(split: Split, overrides: list[str]) -> dict[str, float]:
    """Run the command on the features of `split`, with the count given."""
    names = [f"class {number}" for number in split.truth]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        labels = np.where(split.given >= 0, names, "")
        np.savez(folder / "pool.npz", features=split.features, label=labels)
        write_csv(folder / "truth.csv", ["label"], ([name] for name in names))
        data = [f"data.file={folder / 'pool.npz'}", f"data.truth={folder / 'truth.csv'}"]
        data += [f"num_novel={split.num_classes - split.num_known}", f"cache_dir={folder}"]
        began = time.process_time()
        if run_command([*_SHARED, *data, *overrides, f"hydra.run.dir={folder / 'run'}"]):
            raise SystemExit(1)
        seconds = time.process_time() - began
        scores = json.loads((folder / "run" / "metrics.json").read_text())
    parts = {part: scores[f"gcd/{part}"] for part in ("all", "old", "new", "macro")}
    return rounded(parts) | {"seconds": round(seconds, 1)}


def main(pools: Path, sets: list[str]) -> None:
    lock = FileLock(Path(tempfile.gettempdir(), "leaderboard.json.lock"))
    for name in sets:
        for seed in SEEDS:
            split = load_split(pools, name, seed)
            for method, command in METHODS.items():
                run = {"method": method, "set": name, "seed": seed}
                current = run | {"settings": settings_hash(method)}
                if any(current.items() <= each.items() for each in read_records(FILE)):
                    continue
                result = measure(split, [*command.split(), f"seed={seed}"])
                with lock:
                    others = [x for x in read_records(FILE) if not run.items() <= x.items()]
                    write_records(FILE, [*others, current | result | {"cpu": processor_name()}])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(SETS))
