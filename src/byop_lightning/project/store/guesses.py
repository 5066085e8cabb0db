"""The guesses that a person saw after an action, and how they are packed.

Axes: N images.
"""

import io
import zlib
from dataclasses import dataclass, field
from typing import Self

import numpy as np

LEARNER_VERSION = 2
"""Raise this whenever the same answers lead to other guesses. Stored guesses of another version are
then the beliefs that the learner starts from, so an upgrade changes no label."""
CONFIDENCE_STEPS = 10**9
"""A confidence is stored as a whole number, whose differences compress well."""


@dataclass(kw_only=True)
class Guesses:
    """Every image's likeliest classes, by ids that later merges leave unchanged.

    Attributes:
        best: Each image's class, [N].
        runner_up: Its next class. In first guesses it is the same, but for junk the closest, [N].
        confidence: The probability that the best class is right, [N].
        originals: The first row among its copies and near-copies, [N].
        suspects: Pairs of a row whose given label looks wrong and its likelier class.
        slips: The same for answers that the others contradict, the worst first.
        believed: The class that the learner starts from for each image, [N]. Rows that it is not
            given for are new, and start from their best guess.
        belief: The confidence in that class, [N].
    """

    best: np.ndarray
    runner_up: np.ndarray
    confidence: np.ndarray
    originals: np.ndarray
    suspects: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    slips: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    believed: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    belief: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def __post_init__(self) -> None:
        # Round now, so that guesses in memory equal those that are read back.
        self.confidence = _steps(self.confidence) / CONFIDENCE_STEPS
        self.believed = np.r_[self.believed, self.best[len(self.believed) :]]
        self.belief = np.r_[self.belief, self.confidence[len(self.belief) :]]

    def packed(self, base: Self | None) -> bytes:
        """Compress the difference to the `base` guesses, which is 0 for most images."""
        buffer = io.BytesIO()
        columns = self._columns()
        if base:
            columns[:, : len(base.best)] -= base._columns()
        for array in (columns, self.suspects, self.slips):
            np.save(buffer, array.astype("<i4"))
        return zlib.compress(buffer.getvalue(), level=4)

    @classmethod
    def unpacked(cls, chain: list[bytes]) -> Self:
        """Read the last of a `chain` of packed guesses, of which each is the base of the next."""
        columns = np.zeros((6, 0), np.int32)
        for packed in chain:
            buffer = io.BytesIO(zlib.decompress(packed))
            difference, suspects, slips = (np.load(buffer) for _ in range(3))
            difference[:, : columns.shape[1]] += columns
            columns = difference
        best, runner_up, confidence, offsets, believed, belief = columns.astype(int)
        return cls(
            best=best,
            runner_up=runner_up,
            confidence=confidence / CONFIDENCE_STEPS,
            originals=np.arange(len(best)) - offsets,
            suspects=suspects.astype(int),
            slips=slips.astype(int),
            believed=believed,
            belief=belief / CONFIDENCE_STEPS,
        )

    def _columns(self) -> np.ndarray:
        offsets = np.arange(len(self.best)) - self.originals
        shown = [self.best, self.runner_up, _steps(self.confidence), offsets]
        return np.array([*shown, self.believed, _steps(self.belief)], np.int32)


def _steps(confidence: np.ndarray) -> np.ndarray:
    return np.rint(confidence.astype(float) * CONFIDENCE_STEPS)
