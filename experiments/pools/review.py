"""A simulated person reviews real pools. This writes results/review.json, and draws its curves.

python -m experiments.pools.review FOLDER [SHOP.npz]

Scores are by name, over the whole pool, the answered images included. C is the number of classes.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from matplotlib.ticker import PercentFormatter

from byop_lightning.project.report.figures import add_axes, new_figure
from byop_lightning.runner.folders import source_commit
from byop_lightning.utils.labels import JUNK_LABEL
from experiments.pools.accuracy import write_records
from experiments.pools.person import Person
from experiments.pools.splits import ALL_SETS, Split, split_of, split_with_labels
from experiments.record import RESULTS

FILE = RESULTS / "review.json"
FIGURE = RESULTS.parents[1] / "docs/images/review_curves.png"
RUNS = Path("outputs/review")
"""The first runs are kept here. Delete them once the rule has changed."""
SEEDS = (3, 4, 5)
MANNERS = {
    "questions": "Questions alone",
    "names": "Names, then questions",
    "pages": "Names, then pages",
}
SLIP_RATE = 0.05
ROUNDS = 4
"""A round is C / 2 answers, or C / 8 pages."""
NUM_MOVES = 200
NUM_MARKS = 20
NUM_PAGES = 12
BINS = 10


def work(person: Person, manner: str, num_classes: int) -> dict[str, Any]:
    """Review in one `manner`, and return the accuracy before and after each round."""
    if manner != "questions":
        person.name_clusters()
    accuracies = [person.hits().mean()]
    for count in np.diff(np.arange(ROUNDS + 1) * num_classes // 2).tolist():
        if manner == "pages":
            person.accept_pages(max(1, count // 4))
        else:
            person.answer_questions(count)
        accuracies.append(person.hits().mean())
    listed = list(person.project.slips())[: 2 * len(person.slipped)]
    to_second = {image for image, key in person.slipped.items() if key == 2}
    return {
        "accuracy": np.round(accuracies, 4).tolist(),
        "slips": len(person.slipped),
        "found": len(set(listed) & set(person.slipped)),
        "to_second": len(to_second),
        "found_to_second": len(set(listed) & to_second),
        "calibration_error": round(calibration_error(person), 4),
    }


def calibration_error(person: Person) -> float:
    """Return the mean gap between confidence and accuracy, in bins of the named guesses."""
    labels = person.workspace.current_labels()
    has_name = [labels.state.classes[x].name not in (None, JUNK_LABEL) for x in labels.class_ids]
    is_judged = (np.array(has_name) & (labels.answer < 0))[person.pool]
    confidence = labels.confidence[person.pool][is_judged]
    bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
    gaps = np.bincount(bins, person.hits()[is_judged] - confidence)
    return float(abs(gaps).sum() / max(1, len(confidence)))


def single_actions(person: Person) -> dict[str, Any]:
    """With every cluster named, try right moves and marks of junk, each from the same start."""
    person.name_clusters()
    project = person.project
    before = person.hits()
    lost = []
    gains = []
    for image in person.random.permutation(person.images[~before])[:NUM_MOVES]:
        project.answer({image: person.truth[image]})
        after = person.hits()
        lost.append((before & ~after).sum())
        gains.append(after.sum() - before.sum())
        person.workspace.undo()

    taken_along = []
    for place in person.random.permutation(len(person.pool))[:NUM_MARKS]:
        originals = person.workspace.current_labels().guesses.originals
        project.answer({person.images[place]: JUNK_LABEL})
        person.workspace.current_labels()
        taken_along.append(
            (originals[person.workspace.followers()] != originals[person.pool[place]]).sum()
        )
        person.workspace.undo()
    return {
        "lost": np.bincount(lost).tolist() if lost else [],
        "gained": int(sum(gains)),
        "most_taken_along": int(max(taken_along)),
    }


def moving_strays(person: Person, is_seen: bool) -> dict[str, int]:
    """With every cluster named, move the strays out of the first page of the largest classes.

    Args:
        is_seen: Whether the moves say which images stayed, as the page's do.
    """
    person.name_clusters()
    before = person.hits().sum()
    labels = [label for label in person.project.counts()["label"] if label != JUNK_LABEL]
    counts = {"strays": 0, "lost_on_page": 0}
    for label in labels[:NUM_PAGES]:
        right, num_strays = person.move_strays(label, is_seen)
        counts["strays"] += num_strays
        counts["lost_on_page"] += len(set(right) - set(person.project.members(label)))
    return counts | {"gained": int(person.hits().sum() - before)}


def measure(name: str, amount: str, seed: int, make_split: Callable[[], Split]) -> dict[str, Any]:
    split = make_split()
    sit_down = partial(Person.at, split, RUNS.absolute() / f"{name}-{amount}-{seed}", seed=seed)
    record = {"set": name, "amount": amount, "seed": seed, "commit": source_commit()}
    for manner in MANNERS:
        record[manner] = work(sit_down(), manner, split.num_classes)
        record[f"{manner}, slips"] = work(sit_down(slip_rate=SLIP_RATE), manner, split.num_classes)
    record["strays, seen"] = moving_strays(sit_down(), is_seen=True)
    record["strays, alone"] = moving_strays(sit_down(), is_seen=False)
    return record | single_actions(sit_down())


def cases(folder: Path, shop: Path | None) -> Iterator[tuple[str, str, int, Callable[[], Split]]]:
    for seed in SEEDS:
        for name in ALL_SETS:
            for amount in ("usual", "few"):
                yield (
                    name,
                    amount,
                    seed,
                    partial(split_of, folder / f"{name}.npz", seed, amount=amount),
                )
        if shop:
            yield shop.stem, "its own", seed, partial(split_with_labels, shop)


def draw(records: list[dict[str, Any]]) -> None:
    figure = new_figure(10, 2.6)
    answers = np.arange(ROUNDS + 1) / 2
    for place, name in enumerate(ALL_SETS, start=1):
        axes = add_axes(
            figure, 1, len(ALL_SETS), place, title=name.title(), xlabel="Answers for each class"
        )
        own = [each for each in records if (each["set"], each["amount"]) == (name, "usual")]
        for color, manner in [("C1", "questions"), ("C0", "names")]:
            right, slipping = (
                np.mean([each[key]["accuracy"] for each in own], axis=0)
                for key in (manner, f"{manner}, slips")
            )
            axes.plot(answers, right, "o-", color=color, markersize=3, label=MANNERS[manner])
            axes.plot(answers, slipping, ":", color=color)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.axes[0].set_ylabel("Accuracy (dotted: 5% slips)")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        frameon=False,
        ncols=2,
        loc="outside lower center",
    )
    figure.savefig(FIGURE)


def main(folder: Path, shop: Path | None = None) -> None:
    jobs = (delayed(measure)(*case) for case in cases(folder, shop))
    records = Parallel(n_jobs=-1, verbose=10)(jobs)
    write_records(FILE, records)
    draw(records)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
