"""What each screen of the page shows, as JSON. There an image goes by its number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.answers.beliefs import heirs_of
from byop_lightning.project.estimates.breakdown import Breakdown
from byop_lightning.project.estimates.check import (
    Estimates,
    all_estimates,
    answers_in,
    estimates_of,
)
from byop_lightning.project.labels import Labels
from byop_lightning.project.report.grids import count_grid
from byop_lightning.project.report.results import headline
from byop_lightning.project.store.actions import Action, Question, changes_in
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.review.session import Session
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


def status(session: Session) -> View:
    workspace = session.workspace
    labels = workspace.labels
    state = labels.state
    pool = labels.catalog.pool
    sizes = np.bincount(labels.class_ids, minlength=state.num_classes)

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
        "project": workspace.history.actions[1].revision,
        "version": f"{labels.action.id} {labels.guessed_at} {session.is_refitting}",
        "classes": [
            {
                "id": class_id,
                "label": labels.names[class_id],
                "size": int(sizes[class_id]),
                "is_named": state.classes[class_id].name is not None,
            }
            for class_id in np.flatnonzero(sizes).tolist()
            if class_id != JUNK
        ],
        "newly_junk": 0 if workspace.history.undone else len(workspace.newly_junk()),
        "followed": [[labels.names[followers[x]], int(counts[x])] for x in by_count],
        "slips": len(labels.doubts),
        "batches": labels.latest_batch,
        "refitting": session.is_refitting,
        "trouble": session.trouble,
    }


def fields(workspace: Workspace) -> View:
    """List what the images can be filtered by."""
    breakdown = Breakdown.of(workspace.labels.catalog)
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
    cells, numbers = Breakdown.of(workspace.labels.catalog).numbered(field)
    sizes = zip(cells, np.bincount(numbers).tolist(), strict=True)
    wanted = normal_name(text).casefold().strip()
    found = [(cell, size) for cell, size in sizes if wanted in cell.casefold()]
    found.sort(key=lambda entry: entry[0].casefold() != wanted or not wanted)
    return {"values": found[:MAX_VALUES], "count": len(found)}


def passing(workspace: Workspace, rows: Any, where: Where) -> np.ndarray:
    """Keep those of the `rows` that pass the filter."""
    rows = np.array(rows, int)
    return rows[Breakdown.of(workspace.labels.catalog).matching(where)[rows]] if where else rows


def overview(workspace: Workspace, where: Where = None) -> View:
    labels = workspace.labels
    order = passing(workspace, np.argsort(labels.class_ids, kind="stable"), where)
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
    if class_id not in labels.state.classes:
        return {"is_gone": True}
    class_id = int(heirs_of(labels)[labels.state.home(class_id)])
    rows = learning.by_typicality(workspace.index, np.flatnonzero(labels.class_ids == class_id))
    num_open = int((labels.answer[rows] < 0).sum())
    rows = passing(workspace, rows, where)
    num_hidden = num_open - int((labels.answer[rows] < 0).sum())
    card = _card(workspace, class_id, rows)
    if only_latest:
        rows = rows[labels.catalog.batch[rows] == labels.latest_batch]
    is_done = labels.answer[rows] >= 0
    return card | {
        "open": numbers_of(labels, rows[~is_done]),
        "done": numbers_of(labels, rows[is_done]),
        "hidden": num_hidden,
    }


def split_preview(workspace: Workspace, class_id: int, count: int) -> View:
    """Return the parts of a split, with their sizes. The first also keeps the checked images."""
    parts = learning.split_parts(workspace.index, workspace.labels, class_id, count)
    sizes = [len(part) for part in parts]
    sizes[0] += int((workspace.labels.class_ids == class_id).sum()) - sum(sizes)
    return {"parts": [numbers_of(workspace.labels, part) for part in parts], "sizes": sizes}


def merges(workspace: Workspace, shown: Sequence[int] = ()) -> View:
    """List the likeliest pairs. The pair that is `shown` comes first, while it is still open."""
    labels = workspace.labels
    pairs = learning.likely_merges(workspace.index, labels, NUM_MERGES)
    pairs.sort(key=lambda pair: set(pair) != set(shown))
    return {"pairs": [[_card(workspace, class_id) for class_id in pair] for pair in pairs]}


def question(session: Session, wanted: Sequence[int], offered: Sequence[int]) -> View:
    """Return the next two suggested images, so that the page can show the second at once.

    Args:
        wanted: The number of the image that the page shows, or is to show again, if any.
        offered: The classes on its keys. They keep their places, under their names of now.
    """
    workspace = session.workspace
    labels = workspace.labels
    catalog = labels.catalog
    questions = session.questions
    if questions is None or questions.labels.state.fitted_by != labels.state.fitted_by:
        return {"questions": [], "skipped": 0}  # The questions are about another set of images.
    state = labels.state
    first = np.flatnonzero(np.isin(catalog.numbers, wanted)).tolist()
    rows = dict.fromkeys([*first, *questions.rows.tolist()])
    waiting = [x for x in rows if labels.answer[x] < 0 and catalog.keys[x] not in state.skipped]
    # An image that was only ruled out of a class comes again after the next refit.
    just_asked = [each.number for each in changes_in([labels.action], Question)]
    waiting.sort(key=lambda row: row not in first and catalog.numbers[row] in just_asked)
    workspace.note_questions(waiting[:1])
    heirs = np.r_[heirs_of(labels), -1]

    def described(row: int) -> View:
        kept = heirs[state.homes(np.array(offered if row in first else [], int))].tolist()
        likeliest = heirs[state.homes(np.r_[labels.class_ids[row], questions.choices[row]])]
        barred = labels.excluded[labels.excluded[:, 0] == row, 1]
        others = [x for x in dict.fromkeys(likeliest.tolist()) if x not in kept and x not in barred]
        choices = [each for each in kept + others if each > JUNK][:NUM_CHOICES]
        cards = [_card(workspace, class_id, without=row) for class_id in choices]
        shown = [card for card in cards if card["examples"] or card["id"] in kept]
        return {"row": int(catalog.numbers[row]), "name": catalog.ids[row], "choices": shown}

    return {"questions": list(map(described, waiting[:2])), "skipped": len(state.skipped)}


def slips(workspace: Workspace, shown: Sequence[int] = (), where: Where = None) -> View:
    """List the labels that look wrong, with the image that is `shown` first.

    Each has a card for its own class and for the likelier.
    """
    labels = workspace.labels
    numbers = labels.catalog.numbers
    doubted = labels.doubts
    passes = set(passing(workspace, [row for row, _ in doubted], where).tolist())
    listed = [(row, likelier) for row, likelier in doubted if row in passes]
    listed.sort(key=lambda doubt: numbers[doubt[0]] not in shown)
    entries = [
        {
            "row": int(numbers[row]),
            "name": labels.catalog.ids[row],
            "said": _card(workspace, int(labels.class_ids[row]), without=row),
            "likelier": _card(workspace, likelier),
        }
        for row, likelier in listed[:1]
    ]
    order = [int(numbers[row]) for row, _ in doubted if row in passes]
    return {"slips": entries, "rows": order, "hidden": len(doubted) - len(listed)}


def counts(workspace: Workspace, by: Sequence[str]) -> View:
    """Count each class's images, in all and by some fields."""
    grid = count_grid(workspace.labels, list(by))
    return grid._asdict() | fields(workspace)


def exports(workspace: Workspace) -> View:
    """Count what an export would hold, with and without the guesses."""
    labels = workspace.labels
    is_junk = labels.class_ids == JUNK

    def described(is_wanted: np.ndarray) -> View:
        class_ids = np.unique(labels.class_ids[is_wanted & ~is_junk]).tolist()
        return {
            "images": int((is_wanted & ~is_junk).sum()),
            "classes": len(class_ids),
            "nameless": sum(labels.state.classes[each].name is None for each in class_ids),
            "junk": int((is_wanted & is_junk).sum()),
        }

    return {"all": described(np.ones_like(is_junk)), "answered": described(labels.answer >= 0)}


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
        "clusters": [_card(workspace, class_id) for class_id in labels.latest_clusters],
        "totals": [int(latest.sum()), int(earlier.sum())],
        "counts": [[x, labels.names[x], int(latest[x]), int(earlier[x])] for x in class_ids],
    }


def check(workspace: Workspace) -> View:
    """Return the sample's next image, but never our guess for it, and the estimates so far."""
    labels = workspace.labels
    state = labels.state
    estimates = estimates_of(labels)
    numbers = state.checks[-1][0].numbers if state.checks else []
    answers = answers_in(labels, state.checks[-1][1] if state.checks else [])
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


def numbers_of(labels: Labels, rows: Any) -> list[int]:
    return labels.catalog.numbers[rows].tolist()


def _figures(estimates: Estimates | None) -> View | None:
    names = ("size", "planned", "num_batches", "scope", "accuracy", "of_guesses", "of_latest_batch")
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
        "is_new": class_id in labels.unseen_clusters,
        "examples": numbers_of(labels, examples),
        "size": len(rows),
        "checked": int((labels.answer[rows] >= 0).sum()),
    }
