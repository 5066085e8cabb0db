"""What a person can do in a review. Each function is one action, which can be undone."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from byop_lightning.project.collection import JUNK
from byop_lightning.project.review import Review
from byop_lightning.project.state import CLUSTER_LABEL, Change
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import normal_name

Target = int | str
"""A group's id, or a name. A name that no group has makes a new one."""
LONGEST_NAME = 200
LARGEST_CHECK = 2000


def answer(
    review: Review,
    rows: Sequence[int],
    target: Target,
    strays: Sequence[int] = (),
    asked: bool = False,
) -> None:
    """Say that `rows` are in a group, and that `strays` are not.

    Args:
        asked: The rows were suggested questions, so they may speak for a nameless cluster.
    """
    require(len(rows) or len(strays), "Choose some images first.")
    change: Change = {}
    group, label = group_for(review, target, change)
    change["answers"] = [[key, group] for key in _keys(review, rows)]
    change["excluded"] = [[key, group] for key in _keys(review, strays)]
    change["asked"] = _keys(review, rows) if asked else []
    words = [f"{_images(len(rows))} as {label}"] if len(rows) else []
    words += [f"{_images(len(strays))} as not {label}"] if len(strays) else []
    review.do(f"Mark {', and '.join(words)}", change)


def name(review: Review, group: int, text: str) -> None:
    """Name a group. If another goes by that name, the two are merged."""
    group = _existing(review, group)
    text = _checked_name(text)
    state = review.state
    require(group != JUNK, "The junk cannot be named. Move its images to a class.")
    other = state.find(text)
    if other not in (None, group):
        merge(review, group, other or JUNK)
    else:
        old = state.groups[group]
        review.do(
            f"Rename {old.label} to {text}", {"groups": [[group, _new_name(text), old.number]]}
        )


def merge(review: Review, group: int, into: int) -> None:
    """Put all of `group` into another, whose name and number it takes."""
    group = _existing(review, group)
    into = _existing(review, into)
    groups = review.state.groups
    require(group not in (into, JUNK), "These cannot be merged: they are one already, or junk.")
    change: Change = {"merged": [[group, into]]}
    if groups[group].name and not groups[into].name:
        change["groups"] = [[into, groups[group].name, groups[into].number]]
    review.do(f"Merge {groups[group].label} into {groups[into].label}", change)


def keep_apart(review: Review, first: int, second: int) -> None:
    pair = sorted(_existing(review, each) for each in (first, second))
    labels = " and ".join(review.state.groups[each].label for each in pair)
    review.do(f"Keep {labels} apart", {"apart": [pair]})


def split(review: Review, group: int, parts: Sequence[Sequence[int]]) -> None:
    """Leave the first of `parts` in `group`, and make a cluster of each other one."""
    group = _existing(review, group)
    change: Change = {}
    homes = [group, *(review.new_group(None, change) for _ in parts[1:])]
    change["moved"] = [
        [key, home] for home, rows in zip(homes, parts, strict=True) for key in _keys(review, rows)
    ]
    review.do(f"Split {review.state.groups[group].label} in {len(parts)}", change)


def start_check(review: Review) -> None:
    """Draw a random sample of the pool, and note how it is labelled before any of it is seen."""
    pool = review.images.pool
    groups = review.labels.group
    rows = np.random.default_rng().permutation(pool)[:LARGEST_CHECK]
    sample = {"rows": rows, "guesses": groups[rows], "sizes": np.bincount(groups[pool])}
    review.do("Start a check", {"check": {key: each.tolist() for key, each in sample.items()}})


def check(review: Review, row: int, target: Target) -> None:
    """Give the true class of a row of the check's sample."""
    sample = review.state.check
    require(sample and row in sample["rows"], "This image is not of the current check.")
    change: Change = {}
    group, label = group_for(review, target, change)
    change |= {"checked": [[row, group]], "answers": [[review.images.keys[row], group]]}
    review.do(f"Check 1 image as {label}", change)


def group_for(review: Review, target: Target, change: Change) -> tuple[int, str]:
    """Return the id and the label of `target`. A new group is added to `change`."""
    if isinstance(target, str):
        text = _checked_name(target)
        found = review.state.find(text)
        if found is None:
            return review.new_group(_new_name(text), change), text
        target = found
    group = _existing(review, target)
    return group, review.state.groups[group].label


def _checked_name(text: str) -> str:
    text = normal_name(text).strip()
    require(0 < len(text) <= LONGEST_NAME, f"A name needs 1 to {LONGEST_NAME} characters.")
    is_plain = all(unicodedata.category(each) not in ("Cc", "Cs") for each in text)
    require(is_plain, f"A name cannot hold line breaks or control characters, as {text!r} does.")
    return text


def _new_name(text: str) -> str:
    require(
        not CLUSTER_LABEL.fullmatch(text), f"A name cannot be a cluster's number, as {text} is."
    )
    return text


def _existing(review: Review, group: int) -> int:
    require(group in review.state.groups, "That cluster is gone, since its making was undone.")
    return review.state.home(group)


def _keys(review: Review, rows: Sequence[int]) -> list[str]:
    require(all(0 <= row < len(review.images) for row in rows), "There is no such image.")
    return [review.images.keys[row] for row in rows]


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
