"""The routes that change the project. Each replies once its action is on the disk."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from flask import Blueprint, Response, abort, jsonify, request

from byop_lightning.project.answers import steps
from byop_lightning.project.answers.steps import Draft, Target
from byop_lightning.project.store import actions
from byop_lightning.project.store.actions import Action
from byop_lightning.project.store.state import JUNK
from byop_lightning.review import views
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import InputError, require


def _rows(draft: Draft, numbers: Sequence[int]) -> list[int]:
    """The page sends images by their numbers, under the names `row` and `rows`."""
    return draft.labels.catalog.rows_of(numbers)


def _exact(draft: Draft, target: Target) -> Target:
    """Refuse typed text that only resembles a cluster's label, as `cluster_00` does."""
    found = draft.state.find(target.strip()) if isinstance(target, str) else None
    require(
        found in (None, JUNK) or draft.label_of(found).casefold() == str(target).strip().casefold(),
        f"No cluster is called {target}, and a name cannot be a cluster's number.",
    )
    return target


def _move(
    draft: Draft,
    rows: list[int],
    target: Target,
    stayed: Sequence[int] = (),
    class_id: int | None = None,
) -> None:
    """Give images a class. The others that `stayed` on the page of `class_id` hold their place."""
    accepted = dict.fromkeys(_rows(draft, rows), _exact(draft, target))
    steps.answer(draft, accepted, rejected={})
    if class_id is not None:
        steps.keep(draft, dict.fromkeys(_rows(draft, stayed), class_id))


def _accept(draft: Draft, ticked: list[list[int]], unticked: list[list[int]]) -> None:
    """Take a page's ticks. Each is a pair of an image and the class that it was shown under."""

    def by_row(pairs: list[list[int]]) -> dict[int, Target]:
        rows = _rows(draft, [number for number, _ in pairs])
        return dict(zip(rows, [class_id for _, class_id in pairs], strict=True))

    steps.answer(draft, by_row(ticked), by_row(unticked), are_ticks=True)


def _reply(
    draft: Draft,
    row: int,
    target: Target | None = None,
    is_not: bool = False,
    offers: Sequence[int] = (),
    naming: dict[str, Any] | None = None,
) -> None:
    """Answer a question, or without a `target` skip it. `naming` names the target as well."""
    rows = _rows(draft, [row])
    draft.offers = offers
    draft.changes.append(actions.Question(row))
    if target is None:
        steps.skip(draft, rows)
    elif is_not:
        steps.answer(draft, accepted={}, rejected=dict.fromkeys(rows, target))
    else:
        accepted = dict.fromkeys(rows, _exact(draft, target))
        steps.answer(draft, accepted, rejected={}, are_questions=True)
    if naming and isinstance(target, int):
        _name(draft, target, **naming)
        draft.summary += ", with 1 image"


def _name(
    draft: Draft, class_id: int, text: str, shown: Sequence[int] = (), merges: bool = False
) -> None:
    """Name a class. It joins another of that name only if the page has said that it `merges`."""
    other = draft.state.find(str(_exact(draft, text)).strip())
    is_free = other is None or other == draft.class_of(class_id) or draft.is_gone(other)
    require(is_free or merges, f"{text} exists already. Save it again to merge the two.")
    steps.name(draft, class_id, text, _rows(draft, shown))


def _merge(draft: Draft, class_id: int, into: int, shown: Sequence[int] = ()) -> None:
    steps.merge(draft, class_id, into, _rows(draft, shown))


def _split(draft: Draft, class_id: int, parts: Sequence[Sequence[int]]) -> None:
    steps.split(draft, class_id, [_rows(draft, part) for part in parts])


def _check(draft: Draft, row: int, target: Target) -> None:
    steps.check(draft, dict.fromkeys(_rows(draft, [row]), _exact(draft, target)))


_STEPS: dict[str, Callable[..., None]] = {
    "answer": _move,
    "accept": _accept,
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
            action and action.id == sent_arguments().get("action_id"),
            "Another tab has acted since. Look at what it did, and then try again.",
        )

    @routes.post(f"/api/do/<any({', '.join(_STEPS)}):name>")
    def act(name: str) -> views.View:
        arguments = sent_arguments()
        with session.acting() as workspace:
            draft = workspace.draft()
            try:
                news = _news(draft, arguments.pop("seen", None), own=arguments.pop("own", []))
                # The screen may show images that are no longer in the project.
                undone = [each for each in news if each not in workspace.history.done]
                _refuse(x for x in undone if x.has(actions.AddImages))
                _STEPS[name](draft, **arguments)
                named = [arguments.get(key) for key in ("target", "class_id", "into")]
                named += [pair[1] for pair in arguments.get("ticked", [])]
                _refuse(each for each in news if _clashes(each, draft, named))
            except (TypeError, AttributeError) as error:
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


def sent_arguments() -> dict[str, Any]:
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
