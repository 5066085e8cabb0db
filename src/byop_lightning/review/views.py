"""What each screen of the page shows, as JSON."""

from collections.abc import Collection
from typing import Any

import numpy as np

from byop_lightning.project.catalog import JUNK
from byop_lightning.project.check import estimates_of
from byop_lightning.project.outputs.summaries import headline
from byop_lightning.project.project import Project
from byop_lightning.project.store import Action

View = dict[str, Any]
NUM_EXAMPLES = 6
EXAMPLE_SAMPLE = 300
"""A card's examples are the most typical among about so many of its images."""
NUM_MERGES = 12
NUM_CHOICES = 5


def status(project: Project, trouble: str) -> View:
    labels = project.labels
    state = labels.state
    pool = labels.catalog.pool
    current = [group for group in state.groups if group != JUNK and group not in state.merged]
    names = [state.groups[group].name for group in current]

    def described(action: Action | None) -> list[View]:
        return [{"id": action.id, "summary": action.summary}] if action else []

    return {
        "run": project.folder.path.name,
        "size": len(pool),
        "confirmed": int(labels.is_confirmed[pool].sum()),
        "undo": described(project.history.next_to_undo),
        "redo": described(project.history.next_to_redo),
        "names": sorted(filter(None, names), key=str.casefold),
        "refitting": not project.has_current_refit,
        "trouble": trouble,
    }


def overview(project: Project) -> View:
    labels = project.labels
    order = np.argsort(labels.group, kind="stable")
    groups, starts = np.unique(labels.group[order], return_index=True)
    members = zip(groups.tolist(), np.split(order, starts[1:]), strict=True)
    cards = [_card(project, group, rows) for group, rows in members]
    return {
        "headline": headline(labels),
        "groups": sorted(cards, key=lambda card: (not card["is_new"], -card["size"])),
        "checked": len(labels.state.checked),
    }


def members(project: Project, group: int) -> View:
    """List a group's images from the most typical. The page keeps that order while it is open."""
    labels = project.labels
    group = labels.state.home(group) if group in labels.state.groups else JUNK
    rows = project.by_typicality(np.flatnonzero(labels.group == group))
    is_done = labels.answer[rows] >= 0
    lists = {"open": rows[~is_done].tolist(), "done": rows[is_done].tolist()}
    return _card(project, group, rows) | lists


def merges(project: Project) -> View:
    pairs = project.likely_merges(NUM_MERGES)
    return {"pairs": [[_card(project, group) for group in pair] for pair in pairs]}


def question(project: Project, skipped: Collection[int]) -> View:
    """Return the next suggested image, with its likeliest groups."""
    labels = project.labels
    waiting = [row for row in project.questions if labels.answer[row] < 0 and row not in skipped]
    if not waiting:
        return {"row": None}
    row = waiting[0]
    choices = list(dict.fromkeys(group for group in labels.choices[row].tolist() if group > JUNK))
    cards = [_card(project, group, without=row) for group in choices[:NUM_CHOICES]]
    return {"row": row, "choices": [card for card in cards if card["examples"]]}


def check(project: Project) -> View:
    """Return the sample's next image, but never our guess for it, and the estimates so far."""
    labels = project.labels
    state = labels.state
    estimates = estimates_of(state)
    rows = state.check["rows"] if state.check else []
    sizes = labels.sizes(labels.catalog.pool)
    shares = [
        {"label": labels.names[group], "counted": sizes[group] / sizes.sum(), "share": share}
        for group, share in (estimates.shares.items() if estimates else ())
    ]
    return {
        "started": bool(rows),
        "row": next((row for row in rows if row not in state.checked), None),
        "size": len(state.checked),
        "nameless": sum(state.groups[group].name is None for group in labels.clusters),
        "accuracy": estimates and estimates.accuracy,
        "shares": sorted(shares, key=lambda entry: -entry["share"][0]),
    }


def _card(project: Project, group: int, rows: np.ndarray | None = None, without: int = -1) -> View:
    """Describe a group in a few facts and images. Checked images show best what it is."""
    labels = project.labels
    rows = np.flatnonzero(labels.group == group) if rows is None else rows
    others = rows[rows != without]
    sample = project.by_typicality(others[:: 1 + len(others) // EXAMPLE_SAMPLE])
    examples = sample[np.argsort(labels.answer[sample] < 0, kind="stable")[:NUM_EXAMPLES]]
    return {
        "id": group,
        "name": labels.state.groups[group].name,
        "number": labels.state.groups[group].number,
        "is_new": labels.latest_batch > 1 and group in labels.new_clusters,
        "examples": examples.tolist(),
        "size": len(rows),
        "checked": int((labels.answer[rows] >= 0).sum()),
    }
