"""The page's lists of images from any classes. A list is numbers, and `images` describes a page."""

from collections.abc import Sequence

import numpy as np

from byop_lightning.project.estimates.check import answers_in
from byop_lightning.project.labels import Labels
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.review.views import View, Where, numbers_of, passing

NUM_SIMILAR = 80


def images(workspace: Workspace, numbers: Sequence[int]) -> View:
    """Say how each of some images is labelled now. One whose batch was undone is left out."""
    labels = workspace.labels
    catalog = labels.catalog
    described = [
        {
            "row": int(catalog.numbers[row]),
            "name": catalog.ids[row],
            "class_id": int(labels.class_ids[row]),
            "label": labels.names[labels.class_ids[row]],
            "is_guess": bool(labels.answer[row] < 0),
        }
        for row in np.flatnonzero(np.isin(catalog.numbers, numbers)).tolist()
    ]
    return {"images": described}


def search(workspace: Workspace, text: str, where: Where = None) -> View:
    return _listed(workspace, workspace.labels.catalog.search(text), where)


def like(workspace: Workspace, number: int, where: Where = None) -> View:
    size = len(workspace.labels.catalog)
    (row,) = workspace.labels.catalog.rows_of([number])
    others = passing(workspace, learning.rows_like(workspace.index, row, size), where)
    return _listed(workspace, [row, *others[: NUM_SIMILAR - 1]])


def followed(workspace: Workspace, where: Where = None) -> View:
    return _listed(workspace, np.r_[workspace.newly_junk(), workspace.followers()], where)


def checked(workspace: Workspace, where: Where = None) -> View:
    labels = workspace.labels
    numbers = [number for _, answered in labels.state.checks[-1:] for number in answered]
    rows = labels.catalog.rows_of(list(answers_in(labels, numbers)))
    return _listed(workspace, _by_class(labels, rows), where)


def answers(workspace: Workspace, order: str, where: Where = None) -> View:
    """List the person's own answers, the `newest` first or `by_class`."""
    labels = workspace.labels
    rows = np.flatnonzero(labels.is_confirmed)
    said_in = labels.catalog.column_of(labels.state.said_in)
    newest_first = rows[np.argsort(-said_in[rows], kind="stable")].tolist()
    ordered = newest_first if order == "newest" else _by_class(labels, newest_first)
    return _listed(workspace, ordered, where)


def _by_class(labels: Labels, rows: Sequence[int]) -> list[int]:
    """Put each class's images together, where a slip stands out."""
    return sorted(rows, key=lambda row: labels.names[labels.class_ids[row]].casefold())


def _listed(workspace: Workspace, rows: Sequence[int] | np.ndarray, where: Where = None) -> View:
    shown = passing(workspace, rows, where)
    return {"rows": numbers_of(workspace.labels, shown), "hidden": len(rows) - len(shown)}
