"""Fit the weights of `clustering/confidence.py` again, and print them beside those in the code.

python -m experiments.pools.weights FOLDER [SET ...]

The first fit's weights come from seeds 0 to 2, and those after answers from a review on seed 0.
Changing the weights changes stored confidences, so raise LEARNER_VERSION with them.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from tabulate import tabulate

from byop_lightning import ClassDiscovery
from byop_lightning.clustering import confidence
from experiments.pools.person import Person
from experiments.pools.review import RUNS
from experiments.pools.splits import ALL_SETS, AMOUNTS, split_of


def first_guesses(file: Path, amount: str, seed: int) -> pd.DataFrame:
    """Return the signs of each guess of a first fit, and whether the guess is right."""
    recorded: dict[str, Any] = {}

    def number_the_points(_: dict[str, float], signs: dict[str, Any]) -> np.ndarray:
        # Each row then shows, as its confidence, which point stands for it.
        recorded.update(signs)
        return np.arange(len(signs["lead"]), dtype=float)

    split = split_of(file, seed, amount=amount)
    with patch.object(confidence, "logistic", number_the_points):
        model = ClassDiscovery().fit(split.features, split.given)
    guesses = pd.DataFrame(recorded).iloc[model.confidence_.astype(int)]
    guesses = guesses.assign(
        is_right=split.hits_by_name(model.labels_), is_cluster=model.labels_ >= split.num_known
    )
    is_first_copy = model.originals_ == np.arange(len(guesses))
    return guesses[(split.given < 0) & (model.labels_ >= 0) & is_first_copy]


def later_guesses(file: Path, amount: str) -> Iterator[pd.DataFrame]:
    """Yield the same after the clusters are named, and after each of two rounds of questions."""
    split = split_of(file, seed=0, amount=amount)
    person = Person.at(split, RUNS.absolute() / f"{file.stem}-{amount}-0")
    with patch.object(confidence, "logistic", wraps=confidence.logistic) as spy:
        person.name_clusters()
        for _ in range(3):
            is_right = person.hits()
            _, signs = spy.call_args.args
            guesses = pd.DataFrame(signs).iloc[person.pool].assign(is_right=is_right)
            yield guesses[person.workspace.labels.answer[person.pool] < 0]
            person.answer_questions(split.num_classes)


def compare(title: str, weights: dict[str, float], parts: Sequence[pd.DataFrame]) -> None:
    """Fit `weights` to the `parts`, each of which counts alike, and print both with their loss."""
    parts = [part for part in parts if len(part)]
    guesses = pd.concat(parts)
    counts = np.concatenate([np.full(len(part), 1000 / len(part)) for part in parts])
    signs = guesses[list(weights)].to_numpy(float)
    fit = LogisticRegression(C=1e4, fit_intercept=False, max_iter=1000)
    fit.fit(signs, guesses["is_right"], sample_weight=counts)
    rows = []
    for name, values in {"In the code": list(weights.values()), "Fitted": fit.coef_[0]}.items():
        loss = log_loss(guesses["is_right"], expit(signs @ values), sample_weight=counts)
        rows.append([name, *values, loss])
    print(tabulate(rows, [title, *weights, "Log loss"], "github", floatfmt=".3f"), end="\n\n")


def main(folder: Path, names: Sequence[str]) -> None:
    files = [folder / f"{name}.npz" for name in names]
    first = [first_guesses(*each) for each in product(files, AMOUNTS, range(3))]
    later = [part for each in product(files, ["usual", "few"]) for part in later_guesses(*each)]
    compare("KNOWN_WEIGHTS", confidence.KNOWN_WEIGHTS, [x[~x["is_cluster"]] for x in first])
    compare("CLUSTER_WEIGHTS", confidence.CLUSTER_WEIGHTS, [x[x["is_cluster"]] for x in first])
    compare("WEIGHTS", confidence.WEIGHTS, later)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ALL_SETS)
