"""report.html: one page with everything inside it, of a size that does not grow with the images."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from byop_lightning.project.outputs import figures
from byop_lightning.project.outputs.gallery import describe_clusters, describe_known
from byop_lightning.project.outputs.result import Result
from byop_lightning.project.outputs.scores import score_table
from byop_lightning.project.outputs.second_look import describe_doubts
from byop_lightning.project.outputs.thumbnails import data_uri
from byop_lightning.utils.storage import write_text

MAP_POINTS = 1000
SKIPPED_SHOWN = 1000


def write_report(path: Path, result: Result) -> None:
    clusters = result.clusters
    overview = {}
    sample = np.random.default_rng(0).permutation(len(clusters))[:MAP_POINTS]
    if result.num_clusters:
        bars = figures.prior_bars(
            np.sort(result.estimated_prior[result.numbers])[::-1], result.true_prior
        )
        overview["Estimated class sizes"] = bars
    with ThreadPoolExecutor(1) as beside:  # t-SNE leaves Python free to make the thumbnails.
        plane = beside.submit(figures.cluster_map, result.features[sample], clusters[sample])
        new = describe_clusters(result)
        known = describe_known(result)
        doubts = describe_doubts(result)
    overview[f"Map of {len(sample):,} images (t-SNE)"] = plane.result()
    page = _template().render(
        settings=result.settings,
        count=result.count,
        num_images=len(clusters),
        num_labeled=len(result.labeled_ids),
        num_base=len(result.known_names),
        warning=result.warning,
        clusters=new,
        known=known,
        doubts=doubts,
        overview=_as_images(overview),
        details=_as_images(_details(result) if result.history else {}),
        checked=result.checked,
        num_confirmed=None if result.is_confirmed is None else result.is_confirmed.sum(),
        scores=score_table(result.scores),
        passed_over=result.passed_over,
        num_skipped=len(result.skipped),
        skipped=list(result.skipped.items())[:SKIPPED_SHOWN],
    )
    write_text(path, page)


def _details(result: Result) -> dict[str, Figure]:
    details = {}
    has_trained = "lr" in result.history[-1]
    if has_trained and result.num_clusters and "prior/estimated_0" in result.history[-1]:
        details["The prior over time"] = figures.prior_over_time(result.history)
    if result.num_clusters and (names := result.novel_names):
        classes = result.truth - len(result.known_names)
        scored = (classes >= 0) & (result.clusters >= 0)
        counts = np.zeros((len(names), result.num_clusters), int)
        np.add.at(counts, (classes[scored], result.clusters[scored]), 1)
        details["Confusion of the unlabelled images"] = figures.confusion(counts, names)
    if has_trained:
        details["Training loss"] = figures.losses(result.history)
    return details


def _as_images(titled: dict[str, Figure]) -> dict[str, str]:
    images = {}
    for title, figure in titled.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        images[title] = data_uri(buffer, "image/png")
    return images


def _template() -> Any:
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html")
