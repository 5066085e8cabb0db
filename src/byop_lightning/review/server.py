"""The web server behind the page. It answers only its own page, on this machine."""

import io
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from flask import Blueprint, Flask, Response, abort, request, send_file, send_from_directory
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.project import actions
from byop_lightning.project.history import History, Step
from byop_lightning.project.labels import Labels
from byop_lightning.project.store import Action
from byop_lightning.review import views
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import InputError, require

HOST = "127.0.0.1"
SIDES = {"small": 192, "large": 1400}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Keep the token out of the console's scrollback, and the link in sight."""


def serve(session: Session, port: int) -> tuple[BaseWSGIServer, str]:
    """Listen on `port`, or on a free one for 0, and return the server and the page's link."""
    # In the path, since a cookie would also go to every other server on this machine.
    token = secrets.token_urlsafe(24)
    app = make_app(session, token)
    try:
        server = make_server(HOST, port, app, threaded=True, request_handler=_QuietHandler)
    except SystemExit as error:
        raise InputError(
            f"Cannot listen on port {port}. Choose another, or leave it out."
        ) from error
    return server, f"http://{HOST}:{server.port}/{token}/"


def make_app(session: Session, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**24)

    @app.before_request
    def refuse_strangers() -> None:
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        own_origin = request.host_url.rstrip("/")
        if not has_token or request.headers.get("Origin", own_origin) != own_origin:
            abort(403, "Open the link that the command printed.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    for routes in (_files(session), _screens(session), _actions(session)):
        app.register_blueprint(routes, url_prefix=f"/{token}")
    return app


def _files(session: Session) -> Blueprint:
    routes = Blueprint("files", __name__)

    @routes.get("/")
    @routes.get("/static/<name>")
    def page(name: str = "index.html") -> Response:
        # Windows takes the type from its registry, where scripts may be plain text.
        kind = "text/javascript" if name.endswith(".js") else None
        return send_from_directory("static", name, mimetype=kind)

    @routes.get("/images/<any(small, large):size>/<int:row>")
    def image(size: str, row: int) -> Response:
        """Send an image by its row, never by a path, and encoded afresh."""
        with session.looking() as project:
            files = project.files
        if row >= len(files.catalog):
            abort(404)
        try:
            picture = files.picture(row, SIDES[size])
        except UnreadableImage:
            abort(404)
        picture.thumbnail((SIDES[size], SIDES[size]))
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=88)
        buffer.seek(0)
        return send_file(buffer, "image/jpeg", max_age=3600)

    @routes.get("/api/names/<int:row>")
    def name_of(row: int) -> views.View:
        with session.looking() as project:
            ids = project.labels.catalog.ids
        return {"id": ids[row]} if row < len(ids) else abort(404)

    return routes


def _screens(session: Session) -> Blueprint:
    routes = Blueprint("screens", __name__)
    plain = {"overview": views.overview, "merges": views.merges, "check": views.check}

    @routes.get("/api/status")
    def status() -> views.View:
        with session.looking() as project:
            return views.status(project, session.trouble)

    @routes.get(f"/api/<any({', '.join(plain)}):name>")
    def screen(name: str) -> views.View:
        with session.looking() as project:
            return plain[name](project)

    @routes.get("/api/groups/<int:group>")
    def members(group: int) -> views.View:
        with session.looking() as project:
            return views.members(project, group)

    @routes.get("/api/groups/<int:group>/split/<int(min=2, max=9):count>")
    def preview(group: int, count: int) -> views.View:
        with session.looking() as project:
            return {"parts": project.split_parts(group, count)}

    @routes.get("/api/question")
    def question() -> views.View:
        with session.looking() as project:
            return views.question(project, set(request.args.getlist("skip", int)))

    return routes


def _answer(
    history: History,
    labels: Labels,
    rows: list[int],
    target: actions.Target,
    strays: Sequence[int] = (),
    asked: bool = False,
) -> Step:
    return actions.answer(
        history,
        labels,
        accepted=dict.fromkeys(rows, target),
        rejected=dict.fromkeys(strays, target),
        asked=rows if asked else [],
    )


def _check(history: History, labels: Labels, row: int, target: actions.Target) -> Step:
    return actions.check(history, labels, {row: target})


_STEPS: dict[str, Callable[..., Step]] = {
    "answer": _answer,
    "name": actions.name,
    "merge": actions.merge,
    "keep_apart": actions.keep_apart,
    "split": actions.split,
    "start_check": actions.start_check,
    "check": _check,
}


def _actions(session: Session) -> Blueprint:
    """Make the routes that change the project. Each replies once its action is on the disk."""
    routes = Blueprint("actions", __name__)

    def arguments() -> dict[str, Any]:
        sent = request.get_json()
        require(
            isinstance(sent, dict) and _is_plain(sent),
            "The page sent a request that makes no sense. Reload it.",
        )
        return sent

    def check_is_seen(action: Action | None) -> None:
        require(
            action and action.id == arguments().get("action_id"),
            "Another tab has acted since. Look at what it did, and then try again.",
        )

    @routes.post(f"/api/do/<any({', '.join(_STEPS)}):name>")
    def act(name: str) -> views.View:
        with session.acting() as project:
            try:
                step = _STEPS[name](project.history, project.labels, **arguments())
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

    return routes


def _is_plain(value: Any) -> bool:
    """Whether JSON holds only text and whole numbers. 1.0 would pass for an id, and be stored."""
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int)
