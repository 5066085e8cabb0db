"""What a large project costs: opening, undo and counts, and the space of small batches.

python -m experiments.benchmarks.store FOLDER

FOLDER holds plankton.npz. The times leave out the CSV files, and include working out every label.
"""

import logging
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import Project
from byop_lightning.cli.main import main as run
from byop_lightning.project.answers import learning
from byop_lightning.project.project import workspace_of
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks.measure import seconds
from experiments.pools.large import large_split
from experiments.pools.person import Person
from experiments.pools.review import RUNS

NUM_IMAGES = 100_000
NUM_ACTIONS = 10
ANSWERS_IN_EACH = 500
NUM_BATCHES = 128
BATCH_SIZE = 5
REPEATS = 5


def times_in(folder: Path, truth: dict[str, str]) -> dict[str, float]:
    project = Project.open(folder)
    for _ in range(NUM_ACTIONS):
        project.answer({image: truth[image] for image in project.suggest(ANSWERS_IN_EACH)})
    workspace = workspace_of(project)

    def time_refit() -> float:
        (image,) = project.suggest(1)
        project.answer({image: truth[image]})
        workspace.undo()  # The learner's cache now holds the neighbouring state, as on the page.
        return seconds(lambda: learning.refit(workspace.index, workspace.labels))

    def undo() -> np.ndarray:
        with workspace.changing():
            workspace.undo()
        return workspace.labels.class_ids

    def open_again() -> np.ndarray:
        return workspace_of(Project.open(folder)).labels.class_ids

    def time_counts() -> float:
        project.check({image: truth[image] for image in project.start_check(100)})
        rows = range(NUM_IMAGES)
        cells = workspace.labels.catalog.columns.cells
        cells["site"] = [f"site {row % 50}" for row in rows]
        cells["date"] = [f"2026-{1 + row // 50 % 10:02d}-{5 + row // 500 % 2 * 14}" for row in rows]
        return seconds(lambda: project.counts(["site", "week"]))

    times = {"Warm refit": [time_refit() for _ in range(REPEATS)]}
    times["Counts in 1,000 cells"] = [time_counts() for _ in range(REPEATS)]
    project.write_report()
    times["Opening"] = [seconds(open_again) for _ in range(REPEATS)]
    times["Undo"] = [seconds(undo) for _ in range(REPEATS)]
    return {name: statistics.median(each) for name, each in times.items()}


def space_of_batches(features: np.ndarray, folder: Path) -> float:
    """Return how much a project of 400 images grows, over its small batches' size in float32."""

    def size() -> int:
        return sum(file.stat().st_size for file in (folder / "run/byop-project").rglob("*"))

    np.save(folder / "first.npy", features[:400])
    assert not run(
        ["data=features", f"data.file={folder}/first.npy", f"hydra.run.dir={folder}/run"]
    )
    project = Project.open(folder / "run")
    before = size()
    added = features[400:][: NUM_BATCHES * BATCH_SIZE].astype(np.float32)
    for batch in np.split(added, NUM_BATCHES):
        project.add(batch)
    return (size() - before) / added.nbytes


def main(pools: Path) -> None:
    split = large_split(pools / "plankton.npz", NUM_IMAGES)
    large = RUNS.absolute() / f"large-{NUM_IMAGES}"
    truth = Person.at(split, large).truth
    with tempfile.TemporaryDirectory() as scratch:
        times = times_in(Path(shutil.copytree(large, Path(scratch, "large"))), truth)
        logging.disable()
        space = space_of_batches(
            np.random.default_rng(0).permutation(split.features), Path(scratch)
        )
    print(describe(choose_device()), end="\n\n")
    rows = [[name, time, time / times["Warm refit"]] for name, time in times.items()]
    print(tabulate(rows, ["", "Seconds", "/ refit"], "github", floatfmt=".3f"))
    print(f"\n{NUM_BATCHES} batches of {BATCH_SIZE} take {space:.1f} times their features' space.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
