"""The routes of long work: exports, the plan of a split, the outlook and the report."""

import io
import itertools
from pathlib import Path

from flask import Blueprint, Response, send_file

from byop_lightning.project.estimates.breakdown import BATCH
from byop_lightning.project.project import Project, workspace_of
from byop_lightning.project.report.gallery import data_uri
from byop_lightning.review.acting import sent_arguments
from byop_lightning.review.session import Session
from byop_lightning.review.views import View
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import EXPORTS

VALIDATION_SHARE = 0.2
_SUFFIXES = {
    "folders": "",
    "fiftyone": "",
    "ecotaxa": "",
    "csv": ".csv",
    "counts": ".csv",
    "label_studio": ".json",
    "split": "",
    "model": "",
}
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def export_routes(session: Session) -> Blueprint:
    routes = Blueprint("exports", __name__)

    @routes.post("/api/jobs/export")
    def export() -> View:
        """Export to a new place within the run's folder. The page never names a path."""
        arguments = sent_arguments()
        kind = str(arguments.get("format"))
        require(kind in _SUFFIXES, f"There is no format {kind}.")
        is_split = kind == "split"

        def write(project: Project) -> str:
            out = project.export(
                _free_path(session.workspace.folder.path / EXPORTS, _SUFFIXES[kind]),
                "folders" if is_split else kind,
                guessed=bool(arguments.get("guessed", True)) or kind in ("model", "counts"),
                split=VALIDATION_SHARE if is_split else None,
                afresh=is_split and bool(arguments.get("afresh")),
                by=arguments.get("by") or None,
            )
            return str(out)

        return session.start_job("export", "Exporting", write)

    @routes.post("/api/jobs/plan")
    def plan() -> View:
        arguments = sent_arguments()

        def describe(project: Project) -> View:
            plan = project.plan_split(
                VALIDATION_SHARE,
                guessed=bool(arguments.get("guessed", True)),
                afresh=bool(arguments.get("afresh")),
            )
            catalog = workspace_of(project).labels.catalog
            rows = [int(catalog.numbers[catalog.row_of_id[image]]) for image in plan.to_confirm]
            return plan._asdict() | {"sentences": plan.sentences(), "to_confirm": rows}

        return session.start_job("plan", "Planning the split", describe)

    @routes.post("/api/jobs/outlook")
    def outlook() -> View:
        return session.start_job(
            "outlook",
            "Estimating the accuracy on new images",
            lambda project: workspace_of(project).forecaster().describe(),
        )

    @routes.post("/api/jobs/trends")
    def draw_trends() -> View:
        fields = list(map(str, sent_arguments().get("by") or [BATCH]))

        def draw(project: Project) -> View:
            from byop_lightning.project.report.trends import trends_of

            figure, caption = trends_of(workspace_of(project), fields)
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png")
            return {"picture": data_uri(buffer, "image/png"), "caption": caption}

        return session.start_job("trends", "Estimating the counts", draw)

    @routes.post("/api/jobs/report")
    def write_report() -> View:
        return session.start_job(
            "report", "Writing the report", lambda project: str(project.write_report())
        )

    @routes.get("/api/jobs/<name>")
    def progress(name: str) -> View:
        if name not in session.jobs:
            raise InputError("That work was not begun. Reload the page.")
        return session.jobs[name].describe()

    @routes.get("/report")
    def report() -> Response:
        response = send_file(session.workspace.folder.path / "report.html", max_age=0)
        response.headers["Content-Security-Policy"] = _REPORT_POLICY
        return response

    return routes


def _free_path(folder: Path, suffix: str) -> Path:
    stems = (f"export-{number}" for number in itertools.count(1))
    return folder / (next(stem for stem in stems if not any(folder.glob(f"{stem}*"))) + suffix)
