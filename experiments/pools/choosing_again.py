"""A run without labels, 200 answers, and then the choice of features again.

python -m experiments.pools.choosing_again POOLS IMAGES SET

The arguments are those of features.py. An image is right only under its class's name.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import Project, discover
from experiments.pools.features import SEEDS, images_of
from experiments.pools.person import Person

ROUNDS = 10
ANSWERS_PER_ROUND = 20


def confirmed(project: Project) -> dict[str, str]:
    table = project.table()
    table = table[table["source"] == "confirmed"]
    return dict(zip(table["id"], table["label"], strict=True))


def review(paths: list[Path], folder: Path) -> dict[str, object]:
    project = Project.open(discover(paths, run_dir=folder))
    person = Person(project, {str(path): path.parent.name for path in paths}, slip_rate=0, seed=0)
    for _ in range(ROUNDS):
        person.answer_questions(ANSWERS_PER_ROUND)
    before = person.hits().mean()
    answers = confirmed(project)
    advice = project.choose_features()
    return {
        "Chosen": advice.features,
        "Expected gain": 100 * advice.gain,
        "Before": 100 * before,
        "After": 100 * person.hits().mean(),
        "Answers lost": len(answers.items() - confirmed(project).items()),
    }


def main(pools: Path, images: Path, name: str) -> None:
    paths = images_of(pools, images, name)
    rows = []
    for seed in SEEDS:
        # A fit does not depend on the images' order, so each seed leaves another tenth out.
        kept = np.random.default_rng(seed).random(len(paths)) >= (0.1 if seed else 0)
        with tempfile.TemporaryDirectory() as scratch:
            chosen = [path for path, is_kept in zip(paths, kept, strict=True) if is_kept]
            rows.append({"Images": len(chosen)} | review(chosen, Path(scratch, "run")))
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
