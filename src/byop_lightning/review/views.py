"""What each screen of the page shows, as JSON."""

from collections.abc import Collection
from typing import Any

import numpy as np

from byop_lightning.project.check import estimates_of
from byop_lightning.project.collection import JUNK
from byop_lightning.project.labels import Labels
from byop_lightning.review.session import Session

View = dict[str, Any]
EXAMPLES = 6
EXAMPLE_SAMPLE = 300
MERGES = 12


def status(session: Session) -> View:
    review = session.review
    labels = review.labels
    pool = review.images.pool
    groups = review.state.groups
    undo = review.done[1:][-1:]
    redo = review.undone[:1]
    names = (each.name for g, each in groups.items() if g != JUNK and g not in review.state.merged)
    return {
        "run": session.run.folder.path.name,
        "size": len(pool),
        "confirmed": int(labels.is_confirmed[pool].sum()),
        "undo": [{"id": each.id, "summary": each.summary} for each in undo],
        "redo": [{"id": each.id, "summary": each.summary} for each in redo],
        "names": sorted(filter(None, names), key=str.casefold),
        "refitting": review.needs_refit or not session.is_ready,
        "trouble": session.trouble,
    }


def overview(session: Session) -> View:
    labels = session.review.labels
    order = np.argsort(labels.group, kind="stable")
    groups, starts = np.unique(labels.group[order], return_index=True)
    members = zip(groups.tolist(), np.split(order, starts[1:]), strict=True)
    cards = [_card(session, labels, group, rows) for group, rows in members]
    return {
        "groups": sorted(cards, key=lambda card: -card["size"]),
        "checked": len(labels.state.checked),
    }


def members(session: Session, group: int) -> View:
    """List a group's images from the most typical. The page keeps that order while it is open."""
    labels = session.review.labels
    group = labels.state.home(group) if group in labels.state.groups else JUNK
    rows = session.space.by_typicality(np.flatnonzero(labels.group == group))
    is_done = labels.answer[rows] >= 0
    return _card(session, labels, group, rows) | {
        "open": rows[~is_done].tolist(),
        "done": rows[is_done].tolist(),
    }


def merges(session: Session) -> View:
    labels = session.review.labels
    pairs = session.space.likely_merges(labels, MERGES)
    return {"pairs": [[_card(session, labels, each) for each in pair] for pair in pairs]}


def question(session: Session, skipped: Collection[int]) -> View:
    """Return the next suggested image, with its likeliest groups."""
    labels = session.review.labels
    waiting = (row for row in session.review.guessed.questions.tolist() if labels.answer[row] < 0)
    row = next((each for each in waiting if each not in skipped), None)
    if row is None:
        return {"row": None}
    choices = dict.fromkeys(each for each in labels.choices[row].tolist() if each > JUNK)
    cards = [_card(session, labels, each, without=row) for each in list(choices)[:5]]
    return {"row": row, "choices": [each for each in cards if each["examples"]]}


def check(session: Session) -> View:
    """Return the sample's next image, but never our guess for it, and the estimates so far."""
    labels = session.review.labels
    state = labels.state
    found = estimates_of(labels.state)
    rows = state.check["rows"] if state.check else []
    sizes = np.bincount(labels.group[session.review.images.pool], minlength=labels.count)
    shares = [
        {"label": state.groups[group].label, "counted": sizes[group] / sizes.sum(), "share": share}
        for group, share in (found.shares.items() if found else ())
    ]
    return {
        "started": bool(rows),
        "row": next((each for each in rows if each not in state.checked), None),
        "size": len(state.checked),
        "nameless": sum(state.groups[each].name is None for each in np.flatnonzero(sizes).tolist()),
        "accuracy": found and found.accuracy,
        "shares": sorted(shares, key=lambda each: -each["share"][0]),
    }


def _card(
    session: Session, labels: Labels, group: int, rows: np.ndarray | None = None, without: int = -1
) -> View:
    """Describe a group in a few facts and images. Checked images show best what it is."""
    rows = np.flatnonzero(labels.group == group) if rows is None else rows
    others = rows[rows != without]
    sample = session.space.by_typicality(others[:: 1 + len(others) // EXAMPLE_SAMPLE])
    examples = sample[np.argsort(labels.answer[sample] < 0, kind="stable")[:EXAMPLES]]
    name, number = labels.state.groups[group]
    facts = {"id": group, "name": name, "number": number, "examples": examples.tolist()}
    return facts | {"size": len(rows), "checked": int((labels.answer[rows] >= 0).sum())}
