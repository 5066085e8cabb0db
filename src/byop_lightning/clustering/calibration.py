"""From a classifier's scores to the chance that it is right, and tests of such chances.

Axes: M rows, C classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax, xlogy
from sklearn.linear_model import LogisticRegression

SHIFT_SPREAD = 0.45
"""From one data set to the next, the log odds of the guesses are off by about so much."""


@dataclass(kw_only=True)
class Calibration:
    """A logistic regression from the best score, and the root of its lead, to being right."""

    per_lead: float
    per_score: float
    constant: float

    @classmethod
    def fit(cls, scores: np.ndarray, chance_right: np.ndarray) -> Self:
        """Fit held-out `scores` [M, C], whose best class is right with `chance_right` [M]."""
        # A wrong tie and a right clear lead keep the fit finite where no row is wrong.
        signs = np.r_[_signs(scores), [[0, 0], [1, 1]]]
        chances = np.r_[chance_right, 0, 1]
        is_right = np.repeat([True, False], len(signs))
        fit = LogisticRegression(C=10).fit(
            np.r_[signs, signs], is_right, np.r_[chances, 1 - chances]
        )
        per_lead, per_score = fit.coef_[0].tolist()
        return cls(per_lead=per_lead, per_score=per_score, constant=float(fit.intercept_[0]))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the chance that the best class of `scores` [M, C] is right, [M]."""
        return expit(_signs(scores) @ [self.per_lead, self.per_score] + self.constant)


def best_and_lead(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best score, and its lead over the next one or over 0, [M]."""
    second, best = np.partition(np.pad(scores, [(0, 0), (2, 0)]), -2, axis=1)[:, -2:].T
    return best, best - second


def _signs(scores: np.ndarray) -> np.ndarray:
    best, lead = best_and_lead(scores)
    return np.c_[np.sqrt(lead), best]


def shifted(chances: np.ndarray, shift: float | np.ndarray) -> np.ndarray:
    """Add `shift` to the log odds of `chances`."""
    return expit(logit(chances.clip(0.01, 0.99)) + shift)


def shift_shown_by(chances: np.ndarray, is_right: np.ndarray) -> tuple[float, float]:
    """Estimate how far the log odds of all guesses are off, from some that have been tested.

    A hard question is expected to fail, so it counts only for doing better or worse than that.

    Args:
        chances: The confidence in each tested guess, [M].
        is_right: How it turned out, [M].

    Returns:
        The shift, and its standard error.
    """
    shifts = np.linspace(-6, 6, 601)
    expected = shifted(chances[:, None], shifts)
    outcomes = is_right[:, None].astype(float)
    likelihood = (xlogy(outcomes, expected) + xlogy(1 - outcomes, 1 - expected)).sum(axis=0)
    posterior = softmax(likelihood - (shifts / SHIFT_SPREAD) ** 2 / 2)
    mean = float(posterior @ shifts)
    return mean, float(np.sqrt(posterior @ (shifts - mean) ** 2))
