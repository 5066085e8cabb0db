"""Fit the weights by which slips are found, on the seeds for tuning, and print them.

python -m experiments.pools.slips FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from byop_lightning.clustering import slips
from byop_lightning.project.answers.beliefs import beliefs_of, evidence_of
from experiments.pools.person import Person
from experiments.pools.review import RUNS, SLIP_RATE, work
from experiments.pools.splits import ALL_SETS, split_of

SEEDS = (0, 1, 2)
PENALTY = 1e-5


def examples_of(person: Person) -> tuple[np.ndarray, np.ndarray]:
    """Return each answer's signs [M, K, S], and which of its candidates was meant, [M]."""
    labels = person.workspace.current_labels()
    index = person.workspace.index
    evidence = evidence_of(labels)
    rows, candidates = index.learner.slip_candidates(evidence, beliefs_of(labels, evidence)[0])
    truth = [labels.state.find(person.truth[labels.catalog.ids[row]]) or -1 for row in rows]
    is_meant = candidates.labels == np.array(truth)[:, None]
    is_listed = is_meant.any(axis=1)
    return candidates.signs[is_listed], is_meant[is_listed].argmax(axis=1)


def main(folder: Path) -> None:
    examples = []
    for name in ALL_SETS:
        for amount in ("usual", "few"):
            split = split_of(folder / f"{name}.npz", seed=0, amount=amount)
            run = RUNS.absolute() / f"{name}-{amount}-0"
            for seed, manner in zip(SEEDS, ("names", "questions", "names"), strict=True):
                person = Person.at(split, run, slip_rate=SLIP_RATE, seed=seed)
                work(person, manner, split.num_classes)
                examples.append(examples_of(person))
    signs, meant = map(np.concatenate, zip(*examples, strict=True))

    def loss(weights: np.ndarray) -> float:
        likelihoods = log_softmax(signs @ weights, axis=1)[np.arange(len(meant)), meant]
        return -likelihoods.mean() + PENALTY * weights @ weights

    weights = minimize(loss, np.zeros(len(slips.WEIGHTS))).x
    print(dict(zip(slips.WEIGHTS, weights.round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
