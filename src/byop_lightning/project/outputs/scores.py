"""Scores, arranged for people."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from tabulate import tabulate

from byop_lightning.project.outputs.result import Doubts, Result
from byop_lightning.project.outputs.tables import Assignment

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
    "traditional/novel",
    "traditional/novel_final",
    "traditional/known_final",
    "traditional/one_cluster",
    *(f"{name}/{part}" for name in ("aware", "agnostic") for part in ("base", "novel", "all")),
    "prior/tv",
)


def score_table(scores: dict[str, float], num_columns: int = len(_COLUMNS)) -> list[list[str]]:
    """A header and then the rows, in percent. Empty without scores."""
    names = [name for name in _ROWS if name in scores]
    suffixes = [s for s in list(_COLUMNS)[:num_columns] if any(n + s in scores for n in names)]
    rows = [
        [name, *(f"{100 * scores[name + s]:.1f}" if name + s in scores else "" for s in suffixes)]
        for name in names
    ]
    return [["Score (%)", *map(_COLUMNS.__getitem__, suffixes)], *rows] if rows else []


def _score_text(scores: dict[str, float]) -> str:
    table = score_table(scores, num_columns=5)
    return tabulate(table, "firstrow", floatfmt=".1f", disable_numparse=True, stralign="right",
                    colalign=["left"])  # fmt: skip


def summary_text(result: Result) -> str:
    """The main scores or, without a truth, the sizes of the largest clusters."""
    if result.scores:
        return _score_text(result.scores)
    is_known = result.clusters < 0
    sizes = np.bincount(result.clusters[~is_known], minlength=result.num_clusters)
    rows: list[tuple[int | str, int]] = list(enumerate(sizes[:_CLUSTERS_SHOWN]))
    rest = sizes[_CLUSTERS_SHOWN:].sum()
    if rest:
        rows.append((f"{len(sizes) - _CLUSTERS_SHOWN} more", rest))
    if is_known.any():
        rows.append(("known", is_known.sum()))
    return tabulate(rows, ["Cluster", "Images"])


def doubts_text(doubts: Doubts | None) -> str:
    """Count what the report lists for a second look, in a line each."""
    if doubts is None:
        return ""
    counts = {
        "Images that fit nothing": doubts.fits_nothing.sum(),
        "Labels that look wrong": len(doubts.suspects),
        "Copies and near-copies": (doubts.originals != np.arange(len(doubts.originals))).sum(),
    }
    return "".join(f"{title}: {count:,}\n" for title, count in counts.items() if count)


def counts_text(assignments: Sequence[Assignment]) -> str:
    """Count the images of each name and each other cluster, and those that fit nothing."""
    placed = [each for each in assignments if not each.fits_nothing]
    named = Counter(each.name for each in placed if each.name is not None)
    clusters = Counter(each.cluster or 0 for each in placed if each.name is None)
    rows = [*named.most_common(), *((f"cluster {c}", size) for c, size in sorted(clusters.items()))]
    if assignments[0].fits_nothing is not None:
        rows.append(("fits nothing", len(assignments) - len(placed)))
    return tabulate(rows, ["Class", "Images"], disable_numparse=[0])
