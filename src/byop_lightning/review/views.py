"""What each screen of the page shows, as JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byop_lightning.io.own_columns import FOLDER
from byop_lightning.project.breakdown import Breakdown
from byop_lightning.project.catalog import JUNK
from byop_lightning.project.check import Estimates, all_estimates, answers_in, estimates_of
from byop_lightning.project.outputs.summaries import headline
from byop_lightning.project.project import Project
from byop_lightning.project.store import Action
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import normal_name

View = dict[str, Any]
Where = dict[str, str] | None
"""The page's filter: the cell that an image must have in each of some fields."""
MOST_VALUES = 60
NUM_EXAMPLES = 6
EXAMPLE_SAMPLE = 300
"""A card's examples are the most typical among about so many of its images."""
NUM_MERGES = 12
NUM_CHOICES = 5
NUM_SIMILAR = 80
MOST_LISTED = 2000


def status(project: Project, trouble: str) -> View:
    labels = project.labels
    state = labels.state
    pool = labels.catalog.pool
    current = [group for group in state.groups if group != JUNK and group not in state.merged]
    names = [state.groups[group].name for group in current]

    def described(action: Action | None) -> list[View]:
        if action is None:
            return []
        rows = action.change.get("question", [])
        return [{"id": action.id, "summary": action.summary, "questions": rows}]

    followers, counts = np.unique(labels.group[project.following_rows()], return_counts=True)
    by_count = np.argsort(-counts, kind="stable")

    return {
        "run": project.folder.path.name,
        "size": len(pool),
        "confirmed": int(labels.is_confirmed[pool].sum()),
        "undo": described(project.history.next_to_undo),
        "redo": described(project.history.next_to_redo),
        "names": sorted(filter(None, names), key=str.casefold),
        "followed": [[labels.names[followers[x]], int(counts[x])] for x in by_count],
        "slips": len(project.doubted()),
        "batches": labels.latest_batch,
        "refitting": not project.has_current_refit,
        "trouble": trouble,
    }


def fields(project: Project) -> View:
    """List what the images can be filtered by."""
    breakdown = Breakdown(project.labels.catalog)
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


def values(project: Project, field: str, text: str) -> View:
    """List the values of a `field` that hold `text`, with their numbers of images."""
    cells, numbers = Breakdown(project.labels.catalog).numbered(field)
    sizes = zip(cells, np.bincount(numbers).tolist(), strict=True)
    wanted = normal_name(text).casefold().strip()
    found = [(cell, size) for cell, size in sizes if wanted in cell.casefold()]
    found.sort(key=lambda entry: entry[0].casefold() != wanted or not wanted)
    return {"values": found[:MOST_VALUES], "count": len(found)}


def _only(project: Project, rows: Any, where: Where) -> np.ndarray:
    """Keep those of the `rows` that pass the filter."""
    rows = np.array(rows, int)
    return rows[Breakdown(project.labels.catalog).matching(where)[rows]] if where else rows


def overview(project: Project, where: Where = None) -> View:
    labels = project.labels
    order = _only(project, np.argsort(labels.group, kind="stable"), where)
    groups, starts = np.unique(labels.group[order], return_index=True)
    members = zip(groups.tolist(), np.split(order, starts)[1:], strict=True)
    cards = [_card(project, group, rows) for group, rows in members]
    return {
        "headline": headline(labels),
        "groups": sorted(cards, key=lambda card: (not card["is_new"], -card["size"])),
        "check": _figures(estimates_of(labels)),
    }


def members(project: Project, group: int, only_latest: bool = False, where: Where = None) -> View:
    """List a group's images from the most typical. The page keeps that order while it is open."""
    labels = project.labels
    require(group in labels.state.groups, "That cluster is gone, since its making was undone.")
    group = labels.state.home(group)
    rows = project.by_typicality(np.flatnonzero(labels.group == group))
    rows = _only(project, rows, where)
    card = _card(project, group, rows)
    if only_latest:
        rows = rows[labels.catalog.batch[rows] == labels.latest_batch]
    is_done = labels.answer[rows] >= 0
    return card | {"open": rows[~is_done].tolist(), "done": rows[is_done].tolist()}


def split_preview(project: Project, group: int, count: int) -> View:
    """Return the parts of a split, with their sizes. The first also keeps the checked images."""
    parts = project.split_parts(group, count)
    sizes = [len(part) for part in parts]
    sizes[0] += int((project.labels.group == group).sum()) - sum(sizes)
    return {"parts": parts, "sizes": sizes}


def merges(project: Project) -> View:
    pairs = project.likely_merges(NUM_MERGES)
    return {"pairs": [[_card(project, group) for group in pair] for pair in pairs]}


def question(project: Project, wanted: int | None) -> View:
    """Return the next suggested image, or the `wanted` one, with its likeliest groups."""
    labels = project.labels
    keys = labels.catalog.keys
    rows = [wanted] if wanted is not None and 0 <= wanted < len(keys) else []
    rows += project.questions
    waiting = [x for x in rows if labels.answer[x] < 0 and keys[x] not in labels.state.skipped]
    if not waiting:
        return {"row": None, "skipped": len(labels.state.skipped)}
    row = waiting[0]
    choices = list(dict.fromkeys(group for group in labels.choices[row].tolist() if group > JUNK))
    cards = [_card(project, group, without=row) for group in choices[:NUM_CHOICES]]
    choices_shown = [card for card in cards if card["examples"]]
    return {"row": row, "name": labels.catalog.ids[row], "choices": choices_shown}


def slips(project: Project, where: Where = None) -> View:
    """List the labels that look wrong. Each has a card for its own group and for the likelier."""
    labels = project.labels
    doubted = project.doubted()
    shown = set(_only(project, [row for row, _ in doubted], where).tolist())
    doubted = [(row, likelier) for row, likelier in doubted if row in shown]
    entries = [
        {
            "row": row,
            "name": labels.catalog.ids[row],
            "said": _card(project, int(labels.group[row]), without=row),
            "likelier": _card(project, likelier),
        }
        for row, likelier in doubted[:NUM_MERGES]
    ]
    return {"slips": entries, "count": len(doubted)}


def batch(project: Project) -> View:
    """Set the latest batch beside the earlier ones: new kinds first, then by change of share."""
    labels = project.labels
    pool = labels.catalog.pool
    is_latest = labels.catalog.batch[pool] == labels.latest_batch
    latest = labels.sizes(pool[is_latest])
    earlier = labels.sizes(pool[~is_latest])
    changes = abs(latest / max(1, latest.sum()) - earlier / max(1, earlier.sum()))
    groups = sorted(np.flatnonzero(latest + earlier).tolist(), key=lambda group: -changes[group])
    return {
        "headline": headline(labels),
        "drift": project.drift(),
        "new": [_card(project, group) for group in labels.new_clusters],
        "totals": [int(latest.sum()), int(earlier.sum())],
        "counts": [[x, labels.names[x], int(latest[x]), int(earlier[x])] for x in groups],
    }


def check(project: Project) -> View:
    """Return the sample's next image, but never our guess for it, and the estimates so far."""
    labels = project.labels
    state = labels.state
    estimates = estimates_of(labels)
    rows = state.check["rows"] if state.check else []
    answers = answers_in(labels, state.checked)
    shares = [
        {"label": labels.names[group], "counted": estimates.counted[group], "share": share}
        for group, share in (estimates.shares.items() if estimates else ())
        if estimates
    ]
    checks = all_estimates(labels)
    return {
        "planned": len(rows),
        "size": len(answers),
        "row": next((row for row in rows if row not in answers), None),
        "nameless": sum(state.groups[group].name is None for group in labels.clusters),
        "figures": _figures(estimates),
        "shares": sorted(shares, key=lambda entry: -entry["share"][0]),
        "earlier": [_figures(each) for each in checks[: len(checks) - bool(estimates)]],
    }


def search(project: Project, text: str, where: Where = None) -> View:
    return listed(project, project.labels.catalog.search(text), where)


def like(project: Project, row: int, where: Where = None) -> View:
    size = len(project.labels.catalog)
    require(row < size, "There is no such image.")
    others = _only(project, project.rows_like(row, size), where)
    return listed(project, [row, *others[: NUM_SIMILAR - 1]])


def followed(project: Project, where: Where = None) -> View:
    return listed(project, project.following_rows(), where)


def checked(project: Project, where: Where = None) -> View:
    """List the answers of the check by class, so that a slip stands out."""
    labels = project.labels
    rows = answers_in(labels, labels.state.checked)
    by_class = sorted(rows, key=lambda row: labels.names[labels.group[row]].casefold())
    return listed(project, by_class, where)


def listed(project: Project, rows: Sequence[int] | np.ndarray, where: Where = None) -> View:
    """Describe images of any groups, each with its label."""
    labels = project.labels
    rows = _only(project, rows, where) if where else rows
    images = [
        {
            "row": int(row),
            "group": int(labels.group[row]),
            "label": labels.names[labels.group[row]],
            "is_guess": bool(labels.answer[row] < 0),
        }
        for row in rows[:MOST_LISTED]
        if 0 <= row < len(labels.catalog)
    ]
    return {"images": images, "count": len(rows)}


def _figures(estimates: Estimates | None) -> View | None:
    names = ("size", "planned", "num_batches", "accuracy", "of_guesses", "of_latest_batch")
    return {name: getattr(estimates, name) for name in names} if estimates else None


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
        "label": labels.names[group],
        "is_new": labels.latest_batch > 1 and group in labels.new_clusters,
        "examples": examples.tolist(),
        "size": len(rows),
        "checked": int((labels.answer[rows] >= 0).sum()),
    }
