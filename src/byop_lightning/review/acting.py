"""The routes that change the project. Each replies once its action is on the disk."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from flask import Blueprint, Response, abort, jsonify, request

from byop_lightning.project.answers import steps
from byop_lightning.project.answers.steps import Draft, Target
from byop_lightning.project.export.dataset import Request, export_dataset
from byop_lightning.project.store import actions
from byop_lightning.project.store.actions import Action
from byop_lightning.review import views
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import EXPORTS

_SUFFIXES = {
    "folders": "",
    "fiftyone": "",
    "csv": ".csv",
    "label_studio": ".json",
    "split": "",
    "model": "",
}
VALIDATION_SHARE = 0.2


def _rows(draft: Draft, numbers: Sequence[int]) -> list[int]:
    """The page sends images by their numbers, under the names `row` and `rows`."""
    return draft.labels.catalog.rows_of(numbers)


def _answer(
    draft: Draft, rows: list[int], target: Target, strays: Sequence[int] = (), ticks: bool = False
) -> None:
    accepted = dict.fromkeys(_rows(draft, rows), target)
    rejected = dict.fromkeys(_rows(draft, strays), target)
    steps.answer(draft, accepted, rejected, are_ticks=ticks)


def _reply(
    draft: Draft,
    row: int,
    target: Target | None = None,
    is_not: bool = False,
    text: str | None = None,
    shown: Sequence[int] = (),
) -> None:
    """Answer a question, or without a `target` skip it. With `text`, name the target as well."""
    rows = _rows(draft, [row])
    draft.changes.append(actions.Question(row))
    if target is None:
        steps.skip(draft, rows)
    elif is_not:
        steps.answer(draft, accepted={}, rejected=dict.fromkeys(rows, target))
    else:
        steps.answer(draft, dict.fromkeys(rows, target), rejected={}, are_questions=True)
    if text is not None and isinstance(target, int):
        _name(draft, target, text, shown)
        draft.summary += ", with 1 image"


def _name(draft: Draft, class_id: int, text: str, shown: Sequence[int] = ()) -> None:
    steps.name(draft, class_id, text, _rows(draft, shown))


def _merge(draft: Draft, class_id: int, into: int, shown: Sequence[int] = ()) -> None:
    steps.merge(draft, class_id, into, _rows(draft, shown))


def _split(draft: Draft, class_id: int, parts: Sequence[Sequence[int]]) -> None:
    steps.split(draft, class_id, [_rows(draft, part) for part in parts])


def _check(draft: Draft, row: int, target: Target) -> None:
    steps.check(draft, dict.fromkeys(_rows(draft, [row]), target))


_STEPS: dict[str, Callable[..., None]] = {
    "answer": _answer,
    "reply": _reply,
    "name": _name,
    "merge": _merge,
    "keep_apart": steps.keep_apart,
    "split": _split,
    "start_check": steps.start_check,
    "check": _check,
}


def action_routes(session: Session) -> Blueprint:
    routes = Blueprint("actions", __name__)

    def check_is_seen(action: Action | None) -> None:
        require(
            action and action.id == _arguments().get("action_id"),
            "Another tab has acted since. Look at what it did, and then try again.",
        )

    @routes.post(f"/api/do/<any({', '.join(_STEPS)}):name>")
    def act(name: str) -> views.View:
        arguments = _arguments()
        with session.acting() as workspace:
            draft = workspace.draft()
            try:
                news = _news(draft, arguments.pop("seen", None), own=arguments.pop("own", []))
                # The screen may show images that are no longer in the project.
                undone = [each for each in news if each not in workspace.history.done]
                _refuse(x for x in undone if x.has(actions.AddImages))
                _STEPS[name](draft, **arguments)
                named = [arguments.get(key) for key in ("target", "class_id", "into")]
                _refuse(each for each in news if _clashes(each, draft, named))
            except TypeError as error:
                abort(400, str(error))
            workspace.do(draft)
            return views.status(session)

    @routes.post("/api/do/undo")
    def undo() -> views.View:
        with session.acting() as workspace:
            check_is_seen(workspace.history.next_to_undo)
            workspace.undo()
            return views.status(session)

    @routes.post("/api/do/redo")
    def redo() -> views.View:
        with session.acting() as workspace:
            check_is_seen(workspace.history.next_to_redo)
            workspace.redo()
            return views.status(session)

    @routes.post("/api/write")
    def write() -> views.View:
        session.write_files(with_report=True)
        return {"folder": str(session.workspace.folder.path)}

    @routes.post("/api/export")
    def export_now() -> views.View:
        """Export to a new place within the run's folder. The page never names a path."""
        arguments = _arguments()
        kind = str(arguments.get("format"))
        require(kind in _SUFFIXES, f"There is no format {kind}.")
        names = (f"export-{number}{_SUFFIXES[kind]}" for number in itertools.count(1))
        folder = session.workspace.folder.path / EXPORTS
        out = next(folder / x for x in names if not any(folder.glob(f"{x.partition('.')[0]}*")))
        guessed = bool(arguments.get("guessed", True))
        with session.looking() as workspace:
            if kind == "split":
                session.project.export(out, "folders", guessed=guessed, split=VALIDATION_SHARE)
            elif kind == "model":
                session.project.export(out, "model")
            labels = workspace.current_labels()
            files = workspace.files
        # These exports need no lock, so the page stays responsive.
        if kind not in ("split", "model"):
            wanted = Request(out=out, format=kind, guessed=guessed)
            wanted.check()
            export_dataset(labels, files, wanted)
        return {"path": str(out)}

    @routes.post("/api/finish")
    def finish() -> Response:
        response = jsonify(folder=str(session.workspace.folder.path))
        response.call_on_close(threading.Thread(target=session.on_finish).start)
        return response

    return routes


def _news(draft: Draft, seen: int | None, own: Collection[int]) -> list[Action]:
    """List the actions that were taken or undone since a screen was drawn.

    Args:
        seen: The last action that the screen knew of.
        own: The actions that the same tab has taken since.
    """
    history = draft.store.history
    then = history.line_to(history.actions.get(seen or 0, history.head))
    ids = {action.id for action in then} ^ {action.id for action in history.done}
    return [history.actions[action_id] for action_id in sorted(ids) if action_id not in own]


def _clashes(action: Action, draft: Draft, named: Sequence[Any]) -> bool:
    """Whether `action` changed an image of the `draft`, its check, or a class among the `named`."""
    kinds = {type(change) for change in draft.changes}
    for change in action.changes:
        if isinstance(change, actions.Name | actions.Merge) and change.class_id in named:
            return True
        if isinstance(change, actions.StartCheck) and actions.Check in kinds:
            return True
    return bool(_keys_in(action.changes) & _keys_in(draft.changes))


def _keys_in(some: Sequence[actions.Change]) -> set[str]:
    keys: set[str] = set()
    for change in some:
        if isinstance(change, actions.Answer | actions.Move):
            keys.update(change.classes)
        elif isinstance(change, actions.Reject):
            keys.update(key for key, _ in change.pairs)
    return keys


def _refuse(clashing: Iterable[Action]) -> None:
    for action in clashing:
        raise InputError(
            f"Nothing was saved. Another tab has changed this meanwhile ({action.summary}). "
            "The screen now shows how things stand."
        )


def _arguments() -> dict[str, Any]:
    sent = request.get_json()
    require(
        isinstance(sent, dict) and _is_plain(sent),
        "The page sent a request that makes no sense. Reload it.",
    )
    return dict(sent)


def _is_plain(value: Any) -> bool:
    """Whether JSON holds only text and whole numbers. 1.0 would pass for an id, and be stored."""
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int)
