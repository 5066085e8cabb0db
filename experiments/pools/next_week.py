"""Review two thirds of a set, and predict the rest, as results/next_week.json.

python -m experiments.pools.next_week POOLS IMAGES SET [PYTHON]

The first three arguments are those of features.py. PYTHON is an interpreter that has only ONNX
Runtime, NumPy and Pillow. With it, the exported model runs by its own program.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from byop_lightning import Project
from byop_lightning.cli.main import main as run_command
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.project.export.tables import Assignment
from byop_lightning.project.project import workspace_of
from byop_lightning.utils.machine import keep_freed_memory
from experiments.pools.accuracy import read_records, rounded, write_records
from experiments.pools.features import SEEDS, images_of
from experiments.pools.person import Person
from experiments.pools.splits import split_classes
from experiments.record import RESULTS

FILE = RESULTS / "next_week.json"
GROUP_PATTERNS = {"signs": r"([^/]+/\d{5})[^/]*$"}
"""The frames of one physical sign."""
ANSWERS_PER_CLASS = 2
ANSWERS_PER_ROUND = 20
PRECISION = 0.9
ONNX_IMAGES = 300


def two_weeks(paths: list[Path], pattern: str | None, seed: int) -> tuple[list[Path], list[Path]]:
    """Keep a third of the groups back."""
    groups = [re.search(pattern, x.as_posix())[1] if pattern else x.as_posix() for x in paths]
    numbers = np.unique(groups, return_inverse=True)[1]
    is_later = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % 3 == 0
    images = np.array(paths)
    return images[~is_later].tolist(), images[is_later].tolist()


def reviewed(paths: list[Path], pattern: str | None, seed: int, folder: Path) -> Project:
    """Run with the usual labels, name the clusters, and answer the questions."""
    classes = np.array([path.parent.name for path in paths])
    split = split_classes(np.arange(len(paths)), classes, seed)
    given = np.where(split.given >= 0, classes[split.rows], "")
    table = folder.with_suffix(".csv")
    write_csv(table, ["path", "label"], zip(np.array(paths)[split.rows], given, strict=True))
    settings = ["data=table", f"data.file={table}", f"hydra.run.dir={folder}"]
    if run_command(settings + [f"data.group_pattern={pattern}"] * bool(pattern)):
        raise SystemExit(1)
    project = Project.open(folder)
    person = Person(project, {str(path): path.parent.name for path in paths}, 0, seed)
    person.name_clusters()
    for left in range(ANSWERS_PER_CLASS * len(set(classes)), 0, -ANSWERS_PER_ROUND):
        person.answer_questions(min(left, ANSWERS_PER_ROUND))
    return project


def regressions(project: Project, later: list[Path]) -> dict[str, float]:
    """Fit logistic regressions on the project's features. Each gets the best of three settings."""
    table = project.table()
    features = workspace_of(project).embedder().inputs(later)[0]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    truth = [path.parent.name for path in later]
    is_exported = (table["label"] != "(junk)").to_numpy()
    is_answered = is_exported & (table["source"] != "guessed").to_numpy()
    models = [
        *(LogisticRegression(C=strength, max_iter=300) for strength in (10, 100)),
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
    ]
    return {
        name: max(
            model.fit(workspace_of(project).features[rows], table["label"][rows]).score(
                features, truth
            )
            for model in models
        )
        for name, rows in [("on_answers", is_answered), ("on_export", is_exported)]
    }


def onnx_agreement(project: Project, found: list[Assignment], python: str, folder: Path) -> float:
    """Return the share of a sample of the unflagged images that get the same class in ONNX."""
    project.export(folder, "model")
    unflagged = [each for each in found if not each.fits_nothing]
    sample = [unflagged[x] for x in np.random.default_rng(0).permutation(len(unflagged))]
    sample = sample[:ONNX_IMAGES]
    command = [python, "-I", folder / "classify.py", *(each.id for each in sample)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return np.mean([x.split("\t")[1] == each.name for x, each in zip(lines, sample, strict=True)])


def measure(paths: list[Path], name: str, seed: int, python: str | None) -> dict[str, float]:
    pattern = GROUP_PATTERNS.get(name)
    first, later = two_weeks(paths, pattern, seed)
    with tempfile.TemporaryDirectory() as scratch:
        project = reviewed(first, pattern, seed, Path(scratch, "run"))
        found = project.predict(later)
        is_right = np.array([each.name == Path(each.id).parent.name for each in found])
        confidence = np.array([each.confidence for each in found])
        unflagged = np.flatnonzero([not each.fits_nothing for each in found])
        bins = np.array_split(unflagged[np.argsort(confidence[unflagged])], 10)
        threshold = project.threshold(PRECISION)
        is_kept = confidence >= threshold.confidence
        expected = project.expected_accuracy()
        result = {
            "predict": is_right.mean(),
            **regressions(project, later),
            "expected": expected.value,
            "calibration": np.mean([abs(confidence[x].mean() - is_right[x].mean()) for x in bins]),
            "flagged": 1 - len(unflagged) / len(found),
            "precision": is_right[is_kept].sum() / max(1, is_kept.sum()),
            "expected_left": threshold.left_to_person,
            "left": 1 - is_kept.mean(),
        }
        if python:
            result["onnx"] = onnx_agreement(project, found, python, Path(scratch, "model"))
    return rounded(result)


def main(pools: Path, images: Path, name: str, python: str | None) -> None:
    keep_freed_memory()
    paths = images_of(pools, images, name)
    for seed in SEEDS:
        record = {"set": name, "seed": seed} | measure(paths, name, seed, python)
        with FileLock(Path(tempfile.gettempdir(), "next_week.json.lock")):
            others = [x for x in read_records(FILE) if (x["set"], x["seed"]) != (name, seed)]
            write_records(FILE, [*others, record])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], next(iter(sys.argv[4:]), None))
