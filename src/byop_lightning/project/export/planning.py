"""What a split would hold, before it is written, and the answers that would mend it.

Axes: N images, C classes.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from byop_lightning.project.export.sides import TRAIN, VAL, Split
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.storage import digest
from byop_lightning.utils.text import counted, first_few

ENOUGH = 0.9
"""Answers are asked for until validation would have this much of its share."""
TOO_FEW = 0.8
"""From this much of its share on, only the classes that it lacks are asked about."""
MIN_CLASS_SIZE = 5
"""A class with fewer images is not worth an answer for validation."""


class SplitPlan(NamedTuple):
    """What an export with `split=` would write now."""

    num_train: int
    num_val: int
    without_val: list[str]
    """The labels that would have no image in `val`, the largest class first."""
    left_out: dict[str, int]
    """How many images would be left out, for each reason."""
    to_confirm: list[str]
    """Guessed images whose answers would give `val` its share, and each class a place in it."""
    num_tied: int
    """How many images an earlier split holds in `train`. `afresh=True` frees them."""

    def sentences(self) -> list[str]:
        share = self.num_val / max(1, self.num_train + self.num_val)
        sentences = [
            f"train gets {counted(self.num_train, 'image')}, and val gets {self.num_val:,}, which "
            f"is {share:.0%}. val takes no guesses."
        ]
        if self.without_val:
            classes = counted(len(self.without_val), "class", "es")
            sentences.append(f"val lacks {classes}: {first_few(self.without_val, 8)}.")
        if self.left_out:
            reasons = [f"{count:,} as {reason}" for reason, count in self.left_out.items()]
            sentences.append(f"Left out: {'; '.join(reasons)}.")
        return sentences


def plan_of(labels: Labels, split: Split, is_wanted: np.ndarray, share: float) -> SplitPlan:
    """Describe a `split` of the images that are wanted in the export, [N]."""
    is_exported = is_wanted & (split.reasons == "")
    is_train = is_exported & (split.sides == TRAIN)
    is_val = is_exported & (split.sides == VAL)
    sizes = labels.sizes(np.flatnonzero(is_wanted))
    lacking = np.flatnonzero((sizes > 0) & (labels.sizes(np.flatnonzero(is_val)) == 0))
    others = np.select(
        [labels.class_ids == JUNK, labels.answer < 0],
        ["junk", "a guess, or a file that has changed"],
        "a file that has changed",
    )
    reasons = np.where(is_wanted, split.reasons, others)
    rows = _to_confirm(labels, split, is_wanted, is_train=is_train, is_val=is_val, share=share)
    return SplitPlan(
        num_train=int(is_train.sum()),
        num_val=int(is_val.sum()),
        without_val=[labels.names[x] for x in sorted(lacking.tolist(), key=lambda x: -sizes[x])],
        left_out=dict(Counter(reasons[~is_exported].tolist())),
        to_confirm=[labels.catalog.ids[row] for row in rows],
        num_tied=int((is_train & ~split.is_free).sum()),
    )


def _to_confirm(
    labels: Labels,
    split: Split,
    is_wanted: np.ndarray,
    *,
    is_train: np.ndarray,
    is_val: np.ndarray,
    share: float,
) -> list[int]:
    """Draw guesses at random, so that validation is neither easier nor harder than the rest."""
    sizes = labels.sizes(np.flatnonzero(is_wanted))
    in_val = labels.sizes(np.flatnonzero(is_val))
    is_answered = labels.answer >= 0
    # A class's first answer stays in training.
    extra = labels.sizes(np.flatnonzero(is_train & is_answered)) == 0
    may_validate = (split.sides == VAL) | split.is_free
    rows = np.flatnonzero(is_wanted & ~is_answered & may_validate).tolist()
    keys = labels.catalog.keys
    rows.sort(key=lambda row: (split.sides[row] != VAL, digest(keys[row])))

    needs = []
    drawn: Counter[int] = Counter()
    for row in rows:
        class_id = int(labels.class_ids[row])
        place = in_val[class_id] + drawn[class_id] - extra[class_id]
        drawn[class_id] += 1
        if sizes[class_id] >= MIN_CLASS_SIZE and place < max(1, round(share * sizes[class_id])):
            needs.append((max(0, place) / (share * sizes[class_id]), place >= 0, row))
    wanted = share * is_wanted.sum()
    missing = ENOUGH * wanted - is_val.sum() if is_val.sum() < TOO_FEW * wanted else 0
    chosen = []
    for filled, is_for_val, row in sorted(needs):
        if filled == 0 or missing > 0:
            chosen.append(row)
            missing -= is_for_val
    return sorted(chosen, key=lambda row: labels.names[labels.class_ids[row]])
