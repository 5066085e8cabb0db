"""Confidence against accuracy, in each of three batches that a simulated person reviews.

python -m experiments.pools.batches FOLDER [SEED ...]

This writes results/batches.json. Both figures are about the guesses alone.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from byop_lightning import Project
from byop_lightning.cli.main import main as run
from byop_lightning.runner.folders import source_commit
from experiments.pools.accuracy import write_records
from experiments.pools.person import Person
from experiments.pools.splits import ALL_SETS, Split, split_of
from experiments.record import RESULTS

FILE = RESULTS / "batches.json"
NUM_BATCHES = 3
SEEDS = (3, 4, 5)


def save_batches(split: Split, folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Deal the pool into files of features, of which the first has all labels. Also the truth."""
    ids = np.array([f"image {row}" for row in range(len(split.truth))])
    names = np.array([f"class {number}" for number in split.truth])
    labels = np.where(split.given >= 0, names, "")
    batches = np.where(split.given >= 0, 0, np.arange(len(ids)) % NUM_BATCHES)
    files = [folder / f"batch{number}.npz" for number in range(NUM_BATCHES)]
    for number, file in enumerate(files):
        rows = batches == number
        np.savez(file, features=split.features[rows], id=ids[rows], label=labels[rows])
    return files, dict(zip(ids.tolist(), names.tolist(), strict=True))


def by_batch(project: Project, truth: dict[str, str]) -> dict[str, list[float]]:
    """Return each batch's mean confidence and accuracy. A cluster counts as its commonest class."""
    table = project.table()
    true = table["id"].map(truth)
    commonest = true.groupby(table["label"]).transform(lambda classes: classes.mode()[0])
    meant = table["label"].mask(table["label"].str.startswith("cluster_"), commonest)
    guesses = table.assign(accuracy=meant == true).query("source == 'guessed'")
    means = guesses.groupby("batch")[["confidence", "accuracy"]].mean().round(4)
    return means.to_dict("list")


def measure(file: Path, amount: str, seed: int) -> dict[str, Any]:
    """After each batch, name its new clusters and answer a question for each class."""
    split = split_of(file, seed, amount=amount)
    record = {"set": file.stem, "amount": amount, "seed": seed, "commit": source_commit()}
    with tempfile.TemporaryDirectory() as scratch:
        files, truth = save_batches(split, Path(scratch))
        if run(["data=features", f"data.file={files[0]}", f"hydra.run.dir={scratch}/run"]):
            raise SystemExit(1)
        project = Project.open(f"{scratch}/run")
        person = Person(project, truth, slip_rate=0, seed=seed)
        for batch in files:
            if batch != files[0]:
                project.add(batch)
                record["added"] = by_batch(project, truth)
            person.name_clusters()
            person.answer_questions(split.num_classes)
        return record | {"reviewed": by_batch(project, truth)}


def main(folder: Path, seeds: Sequence[int]) -> None:
    jobs = (
        delayed(measure)(folder / f"{name}.npz", amount, seed)
        for seed in seeds
        for name in ALL_SETS
        for amount in ("usual", "few")
    )
    write_records(FILE, Parallel(n_jobs=-1, verbose=10)(jobs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])) or SEEDS)
