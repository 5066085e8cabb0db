"""Finding a person's slips: for each answer, the chance that another label was meant.

People mostly hit the key after the right one, and so give the next likeliest class. Such an answer
looks plausible, so its place among the offered classes counts beside the other evidence.

Axes: M answers, L labels, K candidates, S signs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

WEIGHTS = {
    "answer": 4.85,
    "key_before": 2.22,
    "first_key": 3.94,
    "score": 6.13,
    "center": 3.76,
    "belief": -1.18,
}
"""The weight of each sign that a label was meant. experiments/pools/slips.py fits them."""
MIN_CHANCE = 0.04
"""An answer is doubted from this chance of a slip on."""
NUM_CANDIDATES = 6


class Candidates(NamedTuple):
    """The labels that each answer may have meant. The answer itself comes first."""

    labels: np.ndarray
    """[M, K]."""
    signs: np.ndarray
    """In the order of `WEIGHTS`, [M, K, S]."""

    def likely_slips(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of the doubted answers, the worst first, and their likelier labels."""
        if self.labels.shape[1] < 2:
            return np.zeros(0, int), np.zeros(0, int)
        chances = softmax(self.signs @ np.array(list(WEIGHTS.values())), axis=1)
        doubts = 1 - chances[:, 0]
        places = np.argsort(-doubts, kind="stable")[: (doubts >= MIN_CHANCE).sum()]
        return places, self.labels[places, 1 + chances[places, 1:].argmax(axis=1)]


def candidates_of(
    answers: np.ndarray,
    *,
    scores: np.ndarray,
    centers: np.ndarray,
    beliefs: np.ndarray,
    offers: Sequence[Sequence[int]],
) -> Candidates:
    """Set each of the `answers` [M] beside the likeliest other labels.

    Args:
        scores: Those that its point would have without it, or -inf for a barred label, [M, L].
        centers: Its point's similarity to each label's centre, [M, L].
        beliefs: The first fit's confidence in each label there, [M, L].
        offers: The labels that it was chosen from, in the order of their keys, if any.
    """
    before = np.full(len(answers), -1)
    is_first_key = np.zeros(len(answers), bool)
    for place, (answer, offered) in enumerate(zip(answers.tolist(), offers, strict=True)):
        is_first_key[place] = answer in offered[:1]
        if answer in offered[1:]:
            before[place] = offered[offered.index(answer) - 1]

    rows = np.arange(len(answers))
    priority = scores + centers
    priority[rows[before >= 0], before[before >= 0]] += 1e3
    priority[rows, answers] = np.inf
    labels = np.argsort(-priority, axis=1, kind="stable")[:, :NUM_CANDIDATES]
    is_answer = labels == answers[:, None]
    signs = {
        "answer": is_answer,
        "key_before": labels == before[:, None],
        "first_key": is_answer & is_first_key[:, None],
        "score": scores[rows[:, None], labels].clip(-1e3),
        "center": centers[rows[:, None], labels],
        "belief": beliefs[rows[:, None], labels],
    }
    return Candidates(labels, np.stack([signs[name] for name in WEIGHTS], axis=-1))
