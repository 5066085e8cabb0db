"""From a classifier's scores to the chance that it is right, and tests of such chances.

Axes: M rows, C classes, S signs.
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
    """A logistic regression from some signs of a guess, each about 0 to 1, to its being right."""

    weights: np.ndarray
    constant: float

    @classmethod
    def fit(cls, signs: np.ndarray, chance_right: np.ndarray, penalty: float = 0.01) -> Self:
        """Fit the `signs` [M, S] of held-out guesses, which are right with `chance_right` [M]."""
        # A wrong tie and a right clear lead keep the fit finite where no guess is wrong.
        signs = np.r_[signs, [np.zeros(signs.shape[1]), np.ones(signs.shape[1])]]
        chances = np.r_[chance_right, 0, 1]
        weights = np.r_[chances, 1 - chances]
        outcomes, rows = np.nonzero(weights.reshape(2, -1))
        fit = LogisticRegression(C=1 / penalty)
        fit.fit(signs[rows], outcomes == 0, sample_weight=weights[weights != 0])
        return cls(weights=fit.coef_[0], constant=float(fit.intercept_[0]))

    def __call__(self, signs: np.ndarray) -> np.ndarray:
        """Return the chance that each guess with these `signs` [M, S] is right, [M]."""
        return expit(signs @ self.weights + self.constant)


def best_and_lead(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best score, and its lead over the next one or over 0, [M]."""
    second, best = np.partition(np.pad(scores, [(0, 0), (2, 0)]), -2, axis=1)[:, -2:].T
    return best, best - second


def signs_of(scores: np.ndarray) -> np.ndarray:
    """Return the root of the best score's lead, and that score, [M, 2]."""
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
