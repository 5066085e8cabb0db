"""The web server behind the page. It answers only its own page, on this machine."""

import io
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from flask import (
    Blueprint,
    Flask,
    Response,
    abort,
    make_response,
    request,
    send_file,
    send_from_directory,
)
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.review import lists, views
from byop_lightning.review.acting import action_routes
from byop_lightning.review.exporting import export_routes
from byop_lightning.review.session import Session
from byop_lightning.utils.errors import InputError

HOST = "127.0.0.1"
SIDES = {"small": 224, "large": 1400}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
    ),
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
    session.on_finish = server.shutdown
    return server, f"http://{HOST}:{server.port}/{token}/"


def make_app(session: Session, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**24)

    @app.before_request
    def refuse_strangers() -> None:
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        own_origin = request.host_url.rstrip("/")
        if not has_token or request.headers.get("Origin", own_origin) != own_origin:
            stale = "This link is not the running review's. Open the one that the command printed."
            is_for_script = "/api/" in request.path
            abort(make_response({"error": stale} if is_for_script else f"<p>{stale}</p>", 403))

    @app.after_request
    def add_headers(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    for routes in (
        _files(session),
        _screens(session),
        action_routes(session),
        export_routes(session),
    ):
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

    @routes.get("/images/<any(small, large):size>/<int:number>")
    def image(size: str, number: int) -> Response:
        """Send an image by its number, never by a path, and encoded afresh."""
        with session.looking() as workspace:
            files = workspace.files
        (row,) = files.catalog.rows_of([number])
        try:
            picture = files.picture(row, SIDES[size])
        except UnreadableImage:
            abort(404)
        picture.thumbnail((SIDES[size], SIDES[size]))
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=88)
        buffer.seek(0)
        return send_file(buffer, "image/jpeg", max_age=3600)

    @routes.get("/api/names/<int:number>")
    def name_of(number: int) -> views.View:
        with session.looking() as workspace:
            catalog = workspace.labels.catalog
        (row,) = catalog.rows_of([number])
        cells = [[name, cells[row]] for name, cells in catalog.columns.cells.items() if cells[row]]
        return {"id": catalog.ids[row], "cells": cells}

    return routes


def _screens(session: Session) -> Blueprint:
    routes = Blueprint("screens", __name__)

    def add(rule: str, view: Callable[..., views.View]) -> None:
        def screen(**arguments: Any) -> views.View:
            with session.looking() as workspace:
                # An action that is sent from this screen is about what was true now.
                return view(workspace, **arguments) | {"seen": workspace.history.head.id}

        routes.add_url_rule(f"/api/{rule}", endpoint=rule, view_func=screen)

    def add_filtered(rule: str, view: Callable[..., views.View]) -> None:
        def where() -> views.Where:
            pairs = zip(request.args.getlist("field"), request.args.getlist("value"), strict=False)
            return dict(pairs)

        add(rule, lambda workspace, **arguments: view(workspace, where=where(), **arguments))

    def text() -> str:
        return request.args.get("text", "")

    def numbers(name: str) -> list[int]:
        return request.args.getlist(name, int)

    add("status", lambda _: views.status(session))
    for view in (views.check, views.batch, views.fields, views.exports):
        add(view.__name__, view)
    add("merges", lambda workspace: views.merges(workspace, numbers("pair")))
    add("counts", lambda workspace: views.counts(workspace, request.args.getlist("by")))
    add("values", lambda workspace: views.values(workspace, request.args["of"], text()))
    add("classes/<int:class_id>/split/<int(min=2, max=9):count>", views.split_preview)
    add("question", lambda _: views.question(session, numbers("row"), numbers("choice")))
    add("images", lambda workspace: lists.images(workspace, numbers("row")))
    add_filtered("overview", views.overview)
    add_filtered("slips", lambda workspace, where: views.slips(workspace, numbers("row"), where))
    add_filtered("classes/<int:class_id>", views.members)
    add_filtered("classes/<int:class_id>/latest", partial(views.members, only_latest=True))
    add_filtered("lists/followed", lists.followed)
    add_filtered("lists/search", lambda workspace, where: lists.search(workspace, text(), where))
    add_filtered("lists/like/<int:number>", lists.like)
    add_filtered("lists/checked", lists.checked)
    add_filtered("lists/answers/<any(newest, by_class):order>", lists.answers)
    return routes
