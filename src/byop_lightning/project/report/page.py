"""report.html: one page with everything inside it, of a size that does not grow with the images."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from byop_lightning.project.estimates.check import estimates_of
from byop_lightning.project.labels import Labels
from byop_lightning.project.report import figures
from byop_lightning.project.report.gallery import (
    Thumbnails,
    data_uri,
    describe_clusters,
    describe_doubts,
    describe_known,
)
from byop_lightning.project.report.grids import Grid
from byop_lightning.project.report.results import Results, headline, score_table
from byop_lightning.project.store.settings import Notes
from byop_lightning.utils.storage import write_text

MAP_POINTS = 1000
SKIPPED_SHOWN = 1000
_FIGURE_TITLES = {
    "prior/by_class": "The prior by matched class",
    "by_class/bars": "Accuracy by class",
    "confusion/test": "Confusion of the test set",
}


def write_report(
    path: Path,
    results: Results,
    *,
    features: np.ndarray,
    show: Thumbnails,
    notes: Notes,
    grids: list[Grid],
    trends: tuple[Figure, str] | None,
    outlook: str | None,
    drift: str | None,
) -> None:
    """Write the page.

    Args:
        features: Those of all images, at unit length, [N, D].
        trends: A picture of the first of the `grids` of counts, and its caption.
        outlook: What to expect of new images, if that has been estimated.
        drift: How the latest batch is unlike the earlier ones, if it is.
    """
    labels = results.labels
    state = labels.state
    pool = labels.catalog.pool
    overview = {}
    if results.history and results.shares:
        estimated = sorted(results.shares.values(), reverse=True)
        overview["The estimated prior"] = figures.prior_bars(estimated, results.true_shares)
    sizes = labels.sizes(pool)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    overview["Class sizes"] = figures.class_sizes(
        names=[labels.names[class_id] for class_id in ranked],
        sizes=sizes[ranked],
        is_new=np.array([state.is_cluster(class_id) for class_id in ranked]),
    )

    sample = np.random.default_rng(0).permutation(pool)[:MAP_POINTS]
    numbers = [state.classes[class_id].number for class_id in labels.class_ids[sample].tolist()]
    colours = np.array([-1 if number is None else number for number in numbers])
    names = {x.number: x.name for x in state.classes.values() if x.name and x.number is not None}
    with ThreadPoolExecutor(1) as beside:  # t-SNE leaves Python free to make the thumbnails.
        plane = beside.submit(figures.cluster_map, features[sample], colours, names)
        clusters = describe_clusters(labels, features, show)
        known = describe_known(labels, show)
        doubts = describe_doubts(labels, show)
    overview[f"Map of {len(sample):,} images (t-SNE)"] = plane.result()

    is_as_found = labels.action.id == 1
    page = _template().render(
        headline=headline(labels),
        settings=notes.settings,
        count=notes.count if is_as_found else None,
        warning=notes.warning if is_as_found else None,
        is_as_found=is_as_found,
        num_batches=labels.latest_batch,
        num_images=len(pool),
        num_labeled=len(labels.catalog) - len(pool),
        num_base=sum(not state.is_cluster(class_id) for class_id in state.current),
        num_confirmed=int(labels.is_confirmed.sum()),
        clusters=clusters,
        known=known,
        doubts=doubts,
        overview=_as_images(overview),
        details=_as_images(_details(results)),
        has_trained=bool(results.history),
        checked=_checked(labels),
        outlook=outlook,
        drift=drift,
        grids=grids,
        trends=_as_images({trends[1]: trends[0]} if trends else {}),
        scores=score_table(results.scores) if results.has_true_scores else [],
        by_head=results.by_head,
        merged_classes=results.merged_classes,
        passed_over=notes.passed_over,
        num_skipped=len(notes.skipped),
        skipped=list(notes.skipped.items())[:SKIPPED_SHOWN],
    )
    write_text(path, page)


def _checked(labels: Labels) -> dict[str, Any] | None:
    estimates = estimates_of(labels)
    if estimates is None:
        return None
    ordered = sorted(estimates.shares.items(), key=lambda entry: -entry[1].value)
    shares = [(labels.names[class_id], share) for class_id, share in ordered]
    return estimates._asdict() | {"shares": shares}


def _details(results: Results) -> dict[str, Figure]:
    details = {}
    history = results.history
    comparison = results.comparison
    if history and results.shares and "prior/estimated_0" in history[-1]:
        details["The prior over time"] = figures.prior_over_time(history)
    if comparison and comparison.num_clusters and comparison.novel_names:
        labels = results.labels
        numbers = [labels.state.classes[class_id].number or 0 for class_id in labels.clusters]
        figure = figures.confusion(comparison.confusion, comparison.novel_names, numbers)
        details["Confusion of the unlabelled images"] = figure
    details |= {_FIGURE_TITLES[key]: figure for key, figure in results.figures.items()}
    accuracies = figures.accuracies(history) if history else None
    if accuracies:
        details["Accuracy during training"] = accuracies
    if history:
        details["Training loss"] = figures.losses(history)
    return details


def _as_images(titled: dict[str, Figure]) -> dict[str, str]:
    images = {}
    for title, figure in titled.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        images[title] = data_uri(buffer, "image/png")
    return images


@cache
def _template() -> Any:
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html")
