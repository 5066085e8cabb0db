"""The figures that follow from a table of labels, and the same in words for the console."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from byop_lightning.project.export import tables
from byop_lightning.project.export.tables import Assignment
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.history import Row
from byop_lightning.utils.text import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from byop_lightning.project.estimates.scores import Comparison

_CLUSTERS_SHOWN = 20
_COLUMNS = {
    "": "Accuracy",
    "_macro": "Class-averaged",
    "_many": "Many",
    "_medium": "Medium",
    "_few": "Few",
    "_nmi": "NMI",
    "_ari": "ARI",
    "_strict": "Strict",
    "_adjusted": "Adjusted",
}
_ROWS = (
    "gcd/all",
    "gcd/old",
    "gcd/new",
    "gcd/macro",
    "traditional/novel",
    "traditional/novel_final",
    "traditional/known_final",
    "traditional/one_cluster",
    "aware/base",
    "aware/novel",
    "aware/all",
    "agnostic/base",
    "agnostic/novel",
    "agnostic/all",
    "confusion/base_as_novel",
    "confusion/novel_as_base",
    "prior/tv",
    "label_free/score",
)


@dataclass(kw_only=True)
class Results:
    """A table of labels, with what a run that has just trained adds to it.

    Attributes:
        history: A row for each epoch.
        trained_shares: The prior that training estimated, by class.
        run_scores: The scores with which the run has ended.
        by_head: The columns of a table with a row for each head.
        merged_classes: Sentences about the true classes that share a cluster.
        figures: Those of the results by class, by their keys in a logger.
    """

    labels: Labels
    history: list[Row] = field(default_factory=list)
    trained_shares: dict[int, float] | None = None
    run_scores: dict[str, float] | None = None
    by_head: dict[str, list[Any]] = field(default_factory=dict)
    merged_classes: list[str] = field(default_factory=list)
    figures: "dict[str, Figure]" = field(default_factory=dict)

    @cached_property
    def comparison(self) -> "Comparison | None":
        """The labels beside the truth, if there is one."""
        if not any(self.labels.catalog.truth):
            return None
        from byop_lightning.project.estimates.scores import Comparison

        return Comparison.of(self.labels)

    @cached_property
    def scores(self) -> dict[str, float]:
        if self.run_scores is not None:
            return self.run_scores
        return self.comparison.scores() if self.comparison else {}

    @property
    def has_true_scores(self) -> bool:
        """Whether any score rests on a truth. A user without one is shown the clusters instead."""
        return any(not key.startswith("label_free/") for key in self.scores)

    @cached_property
    def shares(self) -> dict[int, float]:
        """Each cluster's estimated share, by its class."""
        if self.trained_shares is not None:
            return self.trained_shares
        return tables.cluster_shares(self.labels)

    @cached_property
    def true_shares(self) -> np.ndarray:
        """The novel classes' true shares, descending, or an empty array without a truth."""
        sizes = self.comparison.novel_sizes if self.comparison else np.zeros(0)
        return np.sort(sizes)[::-1] / max(1, sizes.sum())


def score_table(scores: dict[str, float], num_columns: int = len(_COLUMNS)) -> list[list[str]]:
    """A header and then the rows, in percent. Empty without scores."""
    names = [name for name in _ROWS if name in scores]
    suffixes = [s for s in list(_COLUMNS)[:num_columns] if any(n + s in scores for n in names)]
    rows = [
        [name, *(f"{100 * scores[name + s]:.1f}" if name + s in scores else "" for s in suffixes)]
        for name in names
    ]
    return [["Score (%)", *map(_COLUMNS.__getitem__, suffixes)], *rows] if rows else []


def score_text(scores: dict[str, float]) -> str:
    table = score_table(scores, num_columns=5)
    return tabulate(table, "firstrow", disable_numparse=True, stralign="right", colalign=["left"])


def headline(labels: Labels) -> str:
    """Say how many clusters the latest batch has. Console, page and report all show this."""
    catalog = labels.catalog
    size = int((catalog.batch[catalog.pool] == labels.latest_batch).sum())
    images = counted(size, "unlabelled image")
    if labels.latest_batch == 1:
        return f"{counted(len(labels.latest_clusters), 'cluster')} in {images}"
    clusters = counted(len(labels.latest_clusters), "more cluster")
    text = f"{clusters} in {images} of batch {labels.latest_batch}"
    if labels.latest_clusters and labels.state.unseen is not None:
        text += f", {len(labels.unseen_clusters) or 'none'} of them unlike any earlier image"
    return text


def sizes_text(labels: Labels) -> str:
    """List the sizes of the first clusters, and count the images of known classes."""
    sizes = labels.sizes(labels.catalog.pool)
    shown = labels.clusters[:_CLUSTERS_SHOWN]
    rest = labels.clusters[_CLUSTERS_SHOWN:]
    rows: list[tuple[object, int]] = [(labels.state.classes[x].number, sizes[x]) for x in shown]
    if rest:
        rows.append((f"{len(rest)} more", sizes[rest].sum()))
    num_known = sizes.sum() - sizes[labels.clusters].sum() - sizes[JUNK]
    if num_known:
        rows.append(("known", num_known))
    return tabulate(rows, ["Cluster", "Images"])


def batch_text(labels: Labels) -> str:
    """Count the labels of the latest batch beside the earlier ones. New kinds come first."""
    pool = labels.catalog.pool
    is_latest = labels.catalog.batch[pool] == labels.latest_batch
    latest = labels.sizes(pool[is_latest])
    earlier = labels.sizes(pool[~is_latest])
    new = set(labels.unseen_clusters)
    class_ids = sorted(np.flatnonzero(latest).tolist(), key=lambda x: (x not in new, -latest[x]))
    rows = [
        (labels.names[class_id], latest[class_id], "new" if class_id in new else earlier[class_id])
        for class_id in class_ids[:_CLUSTERS_SHOWN]
    ]
    headers = ["Label", f"Batch {labels.latest_batch}", "Earlier"]
    table = (
        tabulate(rows, headers, disable_numparse=True, colalign=["left", "right", "right"])
        if rows
        else ""
    )
    return "\n\n".join(
        filter(None, [f"{headline(labels)}.", table, "counts.csv has every label and batch."])
    )


def doubts_text(labels: Labels) -> str:
    """Count what the report lists for a second look, in a line each."""
    originals = labels.guesses.originals
    counts = {
        "Images that fit nothing": labels.sizes(labels.catalog.pool)[JUNK],
        "Labels that look wrong": len(labels.suspects),
        "Copies and near-copies": (originals != np.arange(len(originals))).sum(),
    }
    return "".join(f"{title}: {count:,}\n" for title, count in counts.items() if count)


def counts_text(assignments: Sequence[Assignment]) -> str:
    """Count the images of each name and each other cluster, and those that fit nothing."""
    placed = [each for each in assignments if not each.fits_nothing]
    named = Counter(each.name for each in placed if each.name is not None)
    clusters = Counter(each.cluster or 0 for each in placed if each.name is None)
    rows = named.most_common()
    rows += [(f"cluster {number}", size) for number, size in sorted(clusters.items())]
    if assignments[0].fits_nothing is not None:
        rows.append(("fits nothing", len(assignments) - len(placed)))
    return tabulate(rows, ["Class", "Images"], disable_numparse=[0])
