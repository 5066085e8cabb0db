"""Deal a real pool out over three sites and three weeks, review it, and score the counts.

python -m experiments.pools.surveys FOLDER [baseline]

This writes results/surveys.json. It uses the public interface alone, so with `baseline` an earlier
release can run it, and then writes the tallies to results/surveys_baseline.json.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binomtest

from byop_lightning import Project
from byop_lightning.cli.main import main as run

RESULTS = Path(__file__).parents[1] / "results"
SETS = ("birds", "plankton", "grocery", "signs", "trash")
SEEDS = (3, 4, 5)
SITES = ("north", "middle", "south")
WEEKS = (1, 2, 3)
NUM_CLASSES = 30
NUM_LABELS = 5
PAGE = 40
QUESTIONS_PER_ROUND = 30
CHECK_SIZE = 300
MIN_COUNT = 5
CELL = ["site", "week"]


def deal(file: Path, seed: int, num_late: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Give each of the largest classes its own shares of the weeks and of the sites.

    Half of the classes have a few labels in week 1. The largest `num_late` of the others come in
    the last week alone.
    """
    with np.load(file) as arrays:
        features = arrays["features"].astype(np.float32)
        classes = "c" + pd.Series(np.unique(arrays["classes"], return_inverse=True)[1]).astype(str)
    largest = classes.value_counts().sort_index().nlargest(NUM_CLASSES).index
    random = np.random.default_rng(seed)
    rows = random.permutation(np.flatnonzero(classes.isin(largest)))
    table = pd.DataFrame({"truth": classes[rows].tolist(), "site": "", "week": 0, "label": ""})
    table["id"] = "image" + table.index.astype(str)
    known = random.permutation(largest)[: len(largest) // 2]
    for name, members in sorted(table.groupby("truth").indices.items()):
        weeks = random.choice(WEEKS, len(members), p=random.dirichlet([0.7] * len(WEEKS)))
        sites = random.choice(SITES, len(members), p=random.dirichlet([2] * len(SITES)))
        table.loc[members, "week"] = weeks
        table.loc[members, "site"] = sites
        if name in known:
            table.loc[members[weeks == 1][:NUM_LABELS], "label"] = name
    late = largest[~largest.isin(known)][:num_late]
    table.loc[table["truth"].isin(late), "week"] = WEEKS[-1]
    return features[rows], table


def take_week(folder: Path, features: np.ndarray, table: pd.DataFrame, week: int) -> Project:
    """Start a project or add to it, name every cluster, and answer two rounds of questions."""
    rows = table[table["week"] == week]
    columns = {name: np.array(rows[name].tolist()) for name in ("id", "label", *CELL)}
    file = folder / f"week{week}.npz"
    np.savez(file, features=features[rows.index], **columns)
    if week == 1 and run(["data=features", f"data.file={file}", f"hydra.run.dir={folder}/run"]):
        raise SystemExit(1)
    project = Project.open(folder / "run")
    if week > 1:
        project.add(file)
    review(project, table.set_index("id")["truth"], QUESTIONS_PER_ROUND)
    return project


def review(project: Project, truth: pd.Series, questions_per_round: int) -> None:
    nameless = [label for label in project.counts()["label"] if label.startswith("cluster_")]
    pages = {label: project.members(label)[:PAGE] for label in nameless}
    for label, page in pages.items():
        project.name(label, truth[page].value_counts(sort=False).idxmax())
    for _ in range(2):
        project.answer(truth[project.suggest(questions_per_round)])


def count_error(found: pd.Series, true: pd.Series) -> float:
    """Return the share of the images that are counted in a wrong class, over all cells."""
    return found.sub(true, fill_value=0).abs().sum() / (found.sum() + true.sum())


def wilson_widths(table: pd.DataFrame, sample: list[str], cells: pd.Index) -> np.ndarray:
    """Return the widths, in images, of Wilson's intervals from a check's `sample` alone."""
    checked = table[table["id"].isin(sample)]
    hits = checked.groupby([*CELL, "truth"]).size()
    trials = checked.groupby(CELL).size()
    sizes = table.groupby(CELL).size()
    widths = []
    for key in cells:
        test = binomtest(hits.get(key, 0), trials.get(key[:2], 1))
        low, high = test.proportion_ci(method="wilson")
        widths.append((high - low) * sizes[key[:2]])
    return np.array(widths)


def measure(file: Path, seed: int, num_late: int, is_baseline: bool) -> dict[str, Any]:
    features, table = deal(file, seed, num_late)
    truth = table.set_index("id")["truth"]
    true = table.groupby([*CELL, "truth"]).size().rename_axis([*CELL, "label"])
    late = list(set(table["truth"]) - set(table["truth"][table["week"] < WEEKS[-1]]))
    too_early = f"label in {late} and week < {WEEKS[-1]}"
    with tempfile.TemporaryDirectory() as scratch:
        for week in WEEKS:
            project = take_week(Path(scratch), features, table, week)
        counts = project.counts(CELL).set_index(true.index.names)
        figures = {
            "accuracy": (
                project.table().set_index("id")["label"] == truth[project.table()["id"]]
            ).mean(),
            "tally_error": count_error(counts["images"], true),
            "too_early": counts.query(too_early)["images"].sum(),
        }
        if not is_baseline:
            figures["error"] = count_error(counts["estimate"], true)
            figures["estimated_too_early"] = counts.query(too_early)["estimate"].sum()
            sample = project.start_check(CHECK_SIZE)
            project.check(truth[sample])
            counts = project.counts(CELL).set_index(true.index.names)
            large = true[true >= MIN_COUNT]
            ends = counts.reindex(large.index, fill_value=0)
            widths = ends["high"] - ends["low"]
            figures["checked_error"] = count_error(counts["estimate"], true)
            figures["held"] = large.between(ends["low"], ends["high"]).mean()
            figures["width"] = widths.mean() / wilson_widths(table, sample, large.index).mean()
            figures["early_lows"] = counts.query(too_early)["low"].sum()
    rounded = {name: round(float(value), 4) for name, value in figures.items()}
    return {"set": file.stem, "seed": seed, "num_late": num_late} | rounded


def main(folder: Path, is_baseline: bool) -> None:
    jobs = (
        delayed(measure)(folder / f"{name}.npz", seed, num_late, is_baseline)
        for num_late in (0, 2)
        for name in SETS
        for seed in SEEDS
    )
    lines = ",\n".join(map(json.dumps, Parallel(n_jobs=-1, verbose=10)(jobs)))
    name = "surveys_baseline.json" if is_baseline else "surveys.json"
    (RESULTS / name).write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), is_baseline="baseline" in sys.argv[2:])
