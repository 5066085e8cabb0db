"""Whether the expected accuracy and `precision=0.9` come true, as results/promises.json.

python -m experiments.pools.promises FOLDER

The next batch is a random third of a pool, whole bursts for the signs. Or it is a survey's second
or third week, of which the third brings two unseen classes.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from byop_lightning import Project, predict
from byop_lightning.cli.main import main as run
from experiments.pools.accuracy import write_records
from experiments.pools.splits import ALL_SETS, AMOUNTS, split_classes
from experiments.pools.surveys import SEEDS, deal, review, take_week
from experiments.record import RESULTS

FILE = RESULTS / "promises.json"
PRECISION = 0.9
BURST = {"signs": len("00000/00000")}
"""The length of the start of a file's name that its burst shares. The run is not told of it."""


def labels_for(classes: np.ndarray, seed: int, amount: str) -> np.ndarray:
    split = split_classes(np.zeros(len(classes)), classes, seed, amount=amount)
    return np.where(np.isin(np.arange(len(classes)), split.rows[split.given >= 0]), classes, "")


def outcome(folder: Path, features: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Predict a batch with the command, plainly and adapted, and hold it to what it said."""
    np.save(folder / "next.npy", features)
    _, low, high = Project.open(folder / "run").expected_accuracy()
    record: dict[str, Any] = {"expected": [round(low, 4), round(high, 4)]}
    for name, extra in [("plain", []), ("adapted", ["adapt=true"])]:
        command = [f"run={folder}/run", f"images={folder}/next.npy", f"out={folder}/{name}.csv"]
        said = io.StringIO()
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            predict.main([*command, f"precision={PRECISION}", "overwrite=true", *extra])
        rows = pd.read_csv(folder / f"{name}.csv", dtype={"name": str})
        is_right = rows["name"] == truth
        passed = is_right[rows["needs_review"] == 0]
        stated = re.search(r"Expect (\d+)% to (\d+)%", said.getvalue()).groups()
        record[name] = {
            "accuracy": round(is_right.mean(), 4),
            "stated": [int(end) / 100 for end in stated],
            "is_promised": "takes a confidence of" in said.getvalue() and len(passed) > 0,
            "passed": round(len(passed) / len(rows), 4),
            "precision": round(passed.mean(), 4) if len(passed) else None,
        }
    return record


def batches(file: Path, amount: str, seed: int, folder: Path) -> Iterator[dict[str, Any]]:
    with np.load(file) as arrays:
        features, classes, files = (arrays[name] for name in ("features", "classes", "files"))
    bursts = np.unique([name[: BURST.get(file.stem)] for name in files], return_inverse=True)[1]
    is_later = np.random.default_rng(seed).permutation(bursts.max() + 1)[bursts] % 3 == 0
    labels = labels_for(classes[~is_later], seed, amount)
    np.savez(folder / "first.npz", features=features[~is_later], id=files[~is_later], label=labels)
    if run(["data=features", f"data.file={folder}/first.npz", f"hydra.run.dir={folder}/run"]):
        raise SystemExit(1)
    review(Project.open(folder / "run"), pd.Series(classes, files), len(set(classes)))
    yield {"batch": "third"} | outcome(folder, features[is_later], classes[is_later])

    folder /= "survey"
    folder.mkdir()
    features, table = deal(file, seed, num_late=2)
    is_first = table["week"] == 1
    table.loc[is_first, "label"] = labels_for(np.array(table["truth"][is_first], str), seed, amount)
    for week in (1, 2):
        take_week(folder, features, table, week)
        later = table[table["week"] == week + 1]
        truth = later["truth"].to_numpy()
        yield {"batch": f"week {week + 1}"} | outcome(folder, features[later.index], truth)


def measure(file: Path, amount: str, seed: int) -> list[dict[str, Any]]:
    case = {"set": file.stem, "amount": amount, "seed": seed}
    with tempfile.TemporaryDirectory() as scratch:
        return [case | record for record in batches(file, amount, seed, Path(scratch))]


def main(folder: Path) -> None:
    jobs = (
        delayed(measure)(folder / f"{name}.npz", amount, seed)
        for name in ALL_SETS
        for amount in AMOUNTS
        for seed in SEEDS
    )
    write_records(FILE, [each for case in Parallel(n_jobs=-1, verbose=10)(jobs) for each in case])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
