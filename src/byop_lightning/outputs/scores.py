"""Scores, arranged for people."""

from tabulate import tabulate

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
    *("traditional/novel", "traditional/novel_final", "traditional/known_final"),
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


def score_text(scores: dict[str, float]) -> str:
    table = score_table(scores, num_columns=5)
    return tabulate(table, "firstrow", floatfmt=".1f", disable_numparse=True, stralign="right",
                    colalign=["left"])  # fmt: skip
