"""report.html: one page with everything inside it, of a size that does not grow with the images."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

from byop_lightning.data.module import DiscoveryDataModule
from byop_lightning.networks.backbones import Backbone
from byop_lightning.outputs import figures
from byop_lightning.outputs.gallery import data_uri, describe_clusters
from byop_lightning.outputs.history import Row
from byop_lightning.outputs.scores import score_table
from byop_lightning.training.evaluation import Outcome
from byop_lightning.training.features import extract_features
from byop_lightning.utils.storage import write_text

MAP_POINTS, SKIPPED_SHOWN, KNOWN_SAMPLE = 1000, 1000, 50


def write_report(
    path: Path,
    data: DiscoveryDataModule,
    backbone: Backbone,
    outcome: Outcome,
    rows: Sequence[Row],
    settings: dict[str, Any],
    count: dict[str, Any] | None = None,
    warning: str | None = None,
) -> None:
    """Write the page.

    Args:
        settings: What ran.
        count: How the number of classes was estimated.
        warning: Stands at the top.
    """
    num_clusters = len(outcome.estimated_prior)
    clusters = (outcome.choices - data.num_base).clip(-1)
    features, known_centers = _features(data, backbone)
    described = describe_clusters(
        data.unlabeled, features, clusters, num_clusters, known_centers, data.base_names
    )
    sample = np.random.default_rng(0).permutation(len(clusters))[:MAP_POINTS]
    overview = {
        "Estimated class sizes": figures.prior_bars(outcome.estimated_prior, outcome.true_prior),
        f"Map of {len(sample):,} images (t-SNE)": figures.cluster_map(
            features[sample], clusters[sample]
        ),
    }
    known_counts = np.bincount(outcome.choices, minlength=data.num_base)
    page = _template().render(
        settings=settings,
        count=count,
        evidence=_as_images(figures.count_evidence(count) if count else {}),
        num_images=len(clusters),
        num_labeled=data.num_labeled,
        num_base=data.num_base,
        warning=warning,
        clusters=described,
        known={name: n for name, n in zip(data.base_names, known_counts, strict=False) if n},
        overview=_as_images(overview),
        details=_as_images(_details(data, clusters, num_clusters, rows)),
        scores=score_table(outcome.scores),
        passed_over=data.passed_over.sentences(),
        num_skipped=len(data.skipped),
        skipped=list(data.skipped.items())[:SKIPPED_SHOWN],
    )
    write_text(path, page)


def _features(data: DiscoveryDataModule, backbone: Backbone) -> tuple[np.ndarray, np.ndarray]:
    """The pool's features and the known classes' means, of unit length.

    They are not centred: the mean lies near the largest class, which would then resemble nothing.
    """

    def features_of(rows: np.ndarray) -> np.ndarray:
        if data.inputs.dim() == 2:
            return data.inputs[rows].cpu().numpy()
        return extract_features(backbone, data.inputs, rows)

    features = features_of(np.arange(data.num_labeled, len(data.labels)))
    means = np.zeros((data.num_base, features.shape[1]), np.float32)
    for label in range(data.num_base):
        members = np.flatnonzero(data.labeled.classes == label)[:KNOWN_SAMPLE]
        means[label] = features_of(members).mean(axis=0)
    return normalize(features, copy=False), normalize(means) if len(means) else means


def _details(
    data: DiscoveryDataModule, clusters: np.ndarray, num_clusters: int, rows: Sequence[Row]
) -> dict[str, Figure]:
    details = {}
    if "prior/estimated_0" in rows[-1]:
        details["The prior over time"] = figures.prior_over_time(rows)
    if data.novel_names:
        counts = np.zeros((len(data.novel_names), num_clusters), int)
        scored = (data.truth >= data.num_base) & (clusters >= 0)
        np.add.at(counts, (data.truth[scored] - data.num_base, clusters[scored]), 1)
        details["Confusion of the unlabelled images"] = figures.confusion(counts, data.novel_names)
    return details | {"Training loss": figures.losses(rows)}


def _as_images(titled: dict[str, Figure]) -> dict[str, str]:
    images = {}
    for title, figure in titled.items():
        figure.savefig(buffer := io.BytesIO(), format="png")
        images[title] = data_uri(buffer, "image/png")
    return images


def _template() -> Any:
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html")
