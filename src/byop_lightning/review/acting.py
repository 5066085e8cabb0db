"""The routes that change the project. Each replies once its action is on the disk."""

import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from flask import Blueprint, Response, abort, jsonify, request

from byop_lightning.project import actions
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs import export
from byop_lightning.project.state import Change
from byop_lightning.project.store import DONE, Action
from byop_lightning.review import views
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import require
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


def _answer(
    history: History,
    labels: Labels,
    rows: list[int],
    target: actions.Target,
    strays: Sequence[int] = (),
    ticks: bool = False,
) -> Step:
    return actions.answer(
        history,
        labels,
        accepted=dict.fromkeys(rows, target),
        rejected=dict.fromkeys(strays, target),
        are_ticks=ticks,
    )


def _reply(
    history: History,
    labels: Labels,
    row: int,
    target: actions.Target | None = None,
    is_not: bool = False,
    text: str | None = None,
    shown: Sequence[int] = (),
) -> Step:
    """Answer a question, or without a `target` skip it. With `text`, name the target as well."""
    if target is None:
        step = actions.skip(history, labels, [row])
    elif is_not:
        step = actions.answer(history, labels, accepted={}, rejected={row: target})
    else:
        step = actions.answer(history, labels, accepted={row: target}, rejected={}, asked=[row])
    if text is not None and isinstance(target, int):
        naming = actions.name(history, labels, target, text, shown)
        step = Step(f"{naming.summary}, with 1 image", naming.change | step.change)
    # So that an undo can show the question again.
    return Step(step.summary, step.change | {"question": [row]})


def _check(history: History, labels: Labels, row: int, target: actions.Target) -> Step:
    return actions.check(history, labels, {row: target})


_STEPS: dict[str, Callable[..., Step]] = {
    "answer": _answer,
    "reply": _reply,
    "name": actions.name,
    "merge": actions.merge,
    "keep_apart": actions.keep_apart,
    "split": actions.split,
    "start_check": actions.start_check,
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
        with session.acting() as project:
            history = project.history
            seen = arguments.pop("seen", history.done[-1].id)
            own = arguments.pop("own", [])
            try:
                step = _STEPS[name](history, project.labels, **arguments)
                named = [arguments.get(key) for key in ("target", "group", "into")]
                _refuse_if_stale(history, step, named, seen=seen, own=own)
            except TypeError as error:
                abort(400, str(error))
            project.do(step)
            return views.status(project, session.trouble)

    @routes.post("/api/do/undo")
    def undo() -> views.View:
        with session.acting() as project:
            check_is_seen(project.history.next_to_undo)
            project.step_back()
            return views.status(project, session.trouble)

    @routes.post("/api/do/redo")
    def redo() -> views.View:
        with session.acting() as project:
            check_is_seen(project.history.next_to_redo)
            project.step_forward()
            return views.status(project, session.trouble)

    @routes.post("/api/write")
    def write() -> views.View:
        session.write_files(with_report=True)
        return {"folder": str(session.project.folder.path)}

    @routes.post("/api/export")
    def export_now() -> views.View:
        """Export to a new place within the run's folder. The page never names a path."""
        arguments = _arguments()
        kind = str(arguments.get("format"))
        require(kind in _SUFFIXES, f"There is no format {kind}.")
        names = (f"export-{number}{_SUFFIXES[kind]}" for number in itertools.count(1))
        folder = session.project.folder.path / EXPORTS
        out = next(folder / x for x in names if not any(folder.glob(f"{x.partition('.')[0]}*")))
        guessed = bool(arguments.get("guessed", True))
        with session.looking() as project:
            if kind == "split":
                project.export(out, "folders", guessed=guessed, split=VALIDATION_SHARE)
            elif kind == "model":
                project.export(out, "model")
            labels = project.current_labels()
            files = project.files
        if kind not in ("split", "model"):  # These need no lock, so the page goes on meanwhile.
            wanted = export.Request(out=out, format=kind, guessed=guessed)
            wanted.check()
            export.export_dataset(labels, files, wanted)
        return {"path": str(out)}

    @routes.post("/api/finish")
    def finish() -> Response:
        response = jsonify(folder=str(session.project.folder.path))
        response.call_on_close(threading.Thread(target=session.on_finish).start)
        return response

    return routes


def _refuse_if_stale(
    history: History, step: Step, named: Sequence[Any], *, seen: int, own: Collection[int]
) -> None:
    """Refuse a `step` about images or groups that have changed since its screen was drawn.

    Args:
        named: The groups that the step is about, among other values.
        seen: The last action that the screen knew of.
        own: The actions that the same tab has taken since.
    """
    keys = _keys_in(step.change)
    groups = {group for group in named if isinstance(group, int)}
    for action in history.actions:
        is_news = action.id > seen if action.status == DONE else action.id == seen
        if is_news and action.id not in own:
            change = action.change
            changed = {entry[0] for entry in [*change.get("groups", ()), *change.get("merged", ())]}
            is_same_check = not ("check" in change and "checked" in step.change)
            require(
                is_same_check and not (keys & _keys_in(change) or groups & changed),
                f"Nothing was saved. Another tab has changed this meanwhile ({action.summary}). "
                "The screen now shows how things stand.",
            )


def _keys_in(change: Change) -> set[str]:
    return {key for name in ("answers", "excluded", "moved") for key, _ in change.get(name, ())}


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
