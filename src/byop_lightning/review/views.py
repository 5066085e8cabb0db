"""What each screen of the page shows, as JSON. There an image goes by its number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.estimates.breakdown import Breakdown
from byop_lightning.project.estimates.check import (
    Estimates,
    all_estimates,
    answers_in,
    estimates_of,
)
from byop_lightning.project.labels import Labels
from byop_lightning.project.report.results import headline
from byop_lightning.project.store.actions import Action, Question, changes_in
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import normal_name

View = dict[str, Any]
Where = dict[str, str] | None
"""The page's filter: the cell that an image must have in each of some fields."""
MAX_VALUES = 60
NUM_EXAMPLES = 6
EXAMPLE_SAMPLE = 300
"""A card's examples are the most typical in a sample of about this many images."""
NUM_MERGES = 12
NUM_CHOICES = 5
NUM_SIMILAR = 80
MAX_LISTED = 2000


def status(session: Session) -> View:
    workspace = session.workspace
    labels = workspace.labels
    state = labels.state
    pool = labels.catalog.pool
    names = [state.classes[class_id].name for class_id in state.current]

    def described(action: Action | None) -> list[View]:
        if action is None:
            return []
        numbers = [each.number for each in changes_in([action], Question)]
        return [{"id": action.id, "summary": action.summary, "questions": numbers}]

    # After an undo, the followers of the action before it are no news.
    rows = np.zeros(0, int) if workspace.history.undone else workspace.followers()
    followers, counts = np.unique(labels.class_ids[rows], return_counts=True)
    by_count = np.argsort(-counts, kind="stable")

    return {
        "run": workspace.folder.path.name,
        "size": len(pool),
        "confirmed": int(labels.is_confirmed[pool].sum()),
        "undo": described(workspace.history.next_to_undo),
        "redo": described(workspace.history.next_to_redo),
        "names": sorted(filter(None, names), key=str.casefold),
        "followed": [[labels.names[followers[x]], int(counts[x])] for x in by_count],
        "slips": len(labels.doubts),
        "batches": labels.latest_batch,
        "refitting": session.is_refitting,
        "trouble": session.trouble,
    }


def fields(workspace: Workspace) -> View:
    """List what the images can be filtered by."""
    breakdown = Breakdown(workspace.labels.catalog)
    names = []
    for name in breakdown.columns.cells:
        names.append(name)
        if name in breakdown.time_columns:
            names += [f"{name}:{period}" for period in ("day", "week", "month")]
            if any(":" in cell for cell in breakdown.cells(name)):
                names.append(f"{name}:hour")
        if name == FOLDER and any("/" in cell for cell in breakdown.cells(FOLDER)):
            names += [f"{FOLDER}:1", f"{FOLDER}:2"]
    return {"fields": names}


def values(workspace: Workspace, field: str, text: str) -> View:
    """List the values of a `field` that hold `text`, with their numbers of images."""
    cells, numbers = Breakdown(workspace.labels.catalog).numbered(field)
    sizes = zip(cells, np.bincount(numbers).tolist(), strict=True)
    wanted = normal_name(text).casefold().strip()
    found = [(cell, size) for cell, size in sizes if wanted in cell.casefold()]
    found.sort(key=lambda entry: entry[0].casefold() != wanted or not wanted)
    return {"values": found[:MAX_VALUES], "count": len(found)}


def _only(workspace: Workspace, rows: Any, where: Where) -> np.ndarray:
    """Keep those of the `rows` that pass the filter."""
    rows = np.array(rows, int)
    return rows[Breakdown(workspace.labels.catalog).matching(where)[rows]] if where else rows


def overview(workspace: Workspace, where: Where = None) -> View:
    labels = workspace.labels
    order = _only(workspace, np.argsort(labels.class_ids, kind="stable"), where)
    class_ids, starts = np.unique(labels.class_ids[order], return_index=True)
    members = zip(class_ids.tolist(), np.split(order, starts)[1:], strict=True)
    cards = [_card(workspace, class_id, rows) for class_id, rows in members]
    return {
        "headline": headline(labels),
        "classes": sorted(cards, key=lambda card: (not card["is_new"], -card["size"])),
        "check": _figures(estimates_of(labels)),
    }


def members(
    workspace: Workspace, class_id: int, only_latest: bool = False, where: Where = None
) -> View:
    """List a class's images from the most typical. The page keeps that order while it is open."""
    labels = workspace.labels
    require(class_id in labels.state.classes, "That cluster is gone, since its making was undone.")
    class_id = labels.state.home(class_id)
    rows = learning.by_typicality(workspace.index, np.flatnonzero(labels.class_ids == class_id))
    rows = _only(workspace, rows, where)
    card = _card(workspace, class_id, rows)
    if only_latest:
        rows = rows[labels.catalog.batch[rows] == labels.latest_batch]
    is_done = labels.answer[rows] >= 0
    return card | {
        "open": _numbers(labels, rows[~is_done]),
        "done": _numbers(labels, rows[is_done]),
    }


def split_preview(workspace: Workspace, class_id: int, count: int) -> View:
    """Return the parts of a split, with their sizes. The first also keeps the checked images."""
    parts = learning.split_parts(workspace.index, workspace.labels, class_id, count)
    sizes = [len(part) for part in parts]
    sizes[0] += int((workspace.labels.class_ids == class_id).sum()) - sum(sizes)
    return {"parts": [_numbers(workspace.labels, part) for part in parts], "sizes": sizes}


def merges(workspace: Workspace) -> View:
    pairs = learning.likely_merges(workspace.index, workspace.labels, NUM_MERGES)
    return {"pairs": [[_card(workspace, class_id) for class_id in pair] for pair in pairs]}


def question(session: Session, wanted: int | None) -> View:
    """Return the next suggested image, or the `wanted` one, with its likeliest classes."""
    workspace = session.workspace
    labels = workspace.labels
    catalog = labels.catalog
    questions = session.questions
    if questions is None or questions.labels.state.fitted_by != labels.state.fitted_by:
        return {"row": None, "skipped": 0}  # The questions are about another set of images.
    rows = [*np.flatnonzero(catalog.numbers == wanted).tolist(), *questions.rows.tolist()]
    waiting = [
        x for x in rows if labels.answer[x] < 0 and catalog.keys[x] not in labels.state.skipped
    ]
    if not waiting:
        return {"row": None, "skipped": len(labels.state.skipped)}
    row = waiting[0]
    workspace.note_questions([row])
    likeliest = [labels.class_ids[row], *labels.state.homes(questions.choices[row])]
    barred = labels.excluded[labels.excluded[:, 0] == row, 1]
    choices = [int(each) for each in dict.fromkeys(likeliest) if each > JUNK and each not in barred]
    cards = [_card(workspace, class_id, without=row) for class_id in choices[:NUM_CHOICES]]
    shown = [card for card in cards if card["examples"]]
    return {"row": int(catalog.numbers[row]), "name": catalog.ids[row], "choices": shown}


def slips(workspace: Workspace, where: Where = None) -> View:
    """List the labels that look wrong. Each has a card for its own class and for the likelier."""
    labels = workspace.labels
    doubted = labels.doubts
    shown = set(_only(workspace, [row for row, _ in doubted], where).tolist())
    doubted = [(row, likelier) for row, likelier in doubted if row in shown]
    entries = [
        {
            "row": int(labels.catalog.numbers[row]),
            "name": labels.catalog.ids[row],
            "said": _card(workspace, int(labels.class_ids[row]), without=row),
            "likelier": _card(workspace, likelier),
        }
        for row, likelier in doubted[:NUM_MERGES]
    ]
    return {"slips": entries, "count": len(doubted)}


def batch(workspace: Workspace) -> View:
    """Set the latest batch beside the earlier ones: new kinds first, then by change of share."""
    labels = workspace.labels
    pool = labels.catalog.pool
    is_latest = labels.catalog.batch[pool] == labels.latest_batch
    latest = labels.sizes(pool[is_latest])
    earlier = labels.sizes(pool[~is_latest])
    changes = abs(latest / max(1, latest.sum()) - earlier / max(1, earlier.sum()))
    class_ids = sorted(
        np.flatnonzero(latest + earlier).tolist(), key=lambda class_id: -changes[class_id]
    )
    return {
        "headline": headline(labels),
        "drift": workspace.drift(),
        "new": [_card(workspace, class_id) for class_id in labels.new_clusters],
        "totals": [int(latest.sum()), int(earlier.sum())],
        "counts": [[x, labels.names[x], int(latest[x]), int(earlier[x])] for x in class_ids],
    }


def check(workspace: Workspace) -> View:
    """Return the sample's next image, but never our guess for it, and the estimates so far."""
    labels = workspace.labels
    state = labels.state
    estimates = estimates_of(labels)
    numbers = state.check.numbers if state.check else []
    answers = answers_in(labels, state.checked)
    shares = [
        {"label": labels.names[class_id], "counted": estimates.counted[class_id], "share": share}
        for class_id, share in (estimates.shares.items() if estimates else ())
        if estimates
    ]
    checks = all_estimates(labels)
    return {
        "planned": len(numbers),
        "size": len(answers),
        "row": next((number for number in numbers if number not in answers), None),
        "nameless": sum(state.classes[class_id].name is None for class_id in labels.clusters),
        "figures": _figures(estimates),
        "shares": sorted(shares, key=lambda entry: -entry["share"][0]),
        "earlier": [_figures(each) for each in checks[: len(checks) - bool(estimates)]],
    }


def search(workspace: Workspace, text: str, where: Where = None) -> View:
    return listed(workspace, workspace.labels.catalog.search(text), where)


def like(workspace: Workspace, number: int, where: Where = None) -> View:
    size = len(workspace.labels.catalog)
    (row,) = workspace.labels.catalog.rows_of([number])
    others = _only(workspace, learning.rows_like(workspace.index, row, size), where)
    return listed(workspace, [row, *others[: NUM_SIMILAR - 1]])


def followed(workspace: Workspace, where: Where = None) -> View:
    return listed(workspace, workspace.followers(), where)


def checked(workspace: Workspace, where: Where = None) -> View:
    """List the answers of the check by class, so that a slip stands out."""
    labels = workspace.labels
    rows = labels.catalog.rows_of(list(answers_in(labels, labels.state.checked)))
    by_class = sorted(rows, key=lambda row: labels.names[labels.class_ids[row]].casefold())
    return listed(workspace, by_class, where)


def some(workspace: Workspace, numbers: list[int]) -> View:
    return listed(workspace, workspace.labels.catalog.rows_of(numbers))


def listed(workspace: Workspace, rows: Sequence[int] | np.ndarray, where: Where = None) -> View:
    """Describe images of any classes, each with its label."""
    labels = workspace.labels
    rows = _only(workspace, rows, where) if where else rows
    images = [
        {
            "row": int(labels.catalog.numbers[row]),
            "class_id": int(labels.class_ids[row]),
            "label": labels.names[labels.class_ids[row]],
            "is_guess": bool(labels.answer[row] < 0),
        }
        for row in rows[:MAX_LISTED]
    ]
    return {"images": images, "count": len(rows)}


def _numbers(labels: Labels, rows: Any) -> list[int]:
    return labels.catalog.numbers[rows].tolist()


def _figures(estimates: Estimates | None) -> View | None:
    names = ("size", "planned", "num_batches", "accuracy", "of_guesses", "of_latest_batch")
    return {name: getattr(estimates, name) for name in names} if estimates else None


def _card(
    workspace: Workspace, class_id: int, rows: np.ndarray | None = None, without: int = -1
) -> View:
    """Describe a class in a few facts and images. Checked images show best what it is."""
    labels = workspace.labels
    rows = np.flatnonzero(labels.class_ids == class_id) if rows is None else rows
    others = rows[rows != without]
    sample = learning.by_typicality(workspace.index, others[:: 1 + len(others) // EXAMPLE_SAMPLE])
    examples = sample[np.argsort(labels.answer[sample] < 0, kind="stable")[:NUM_EXAMPLES]]
    return {
        "id": class_id,
        "name": labels.state.classes[class_id].name,
        "label": labels.names[class_id],
        "is_new": labels.latest_batch > 1 and class_id in labels.new_clusters,
        "examples": _numbers(labels, examples),
        "size": len(rows),
        "checked": int((labels.answer[rows] >= 0).sum()),
    }
