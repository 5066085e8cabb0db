"""Writing a result's tables, report and export to a folder."""

from pathlib import Path

from byop_lightning.project.outputs.export import export_clusters
from byop_lightning.project.outputs.report import write_report
from byop_lightning.project.outputs.result import Result
from byop_lightning.project.outputs.tables import write_assignments, write_csv, write_prior


def write_outputs(folder: Path, result: Result, export: str | None) -> None:
    """Write the files. `export` is `links`, `copies` or None."""
    write_assignments(folder / "assignments.csv", result.assignments)
    write_prior(folder / "prior.csv", result.numbers, result.estimated_prior, result.true_prior)
    write_skipped(folder, result)
    write_report(folder / "report.html", result)
    if export:
        export_clusters(folder, result.assignments, result.images, export)


def write_skipped(folder: Path, result: Result) -> None:
    if result.skipped:
        write_csv(folder / "skipped.csv", ["id", "reason"], result.skipped.items())
