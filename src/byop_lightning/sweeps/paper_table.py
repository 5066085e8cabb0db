"""The table for a paper: a row for each method, and a group of columns for each split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from byop_lightning.clustering.label_free import LABEL_FREE
from byop_lightning.sweeps import names
from byop_lightning.sweeps.comparison import CONFIDENCE, Comparison, Difference, gathered, varies
from byop_lightning.sweeps.summary import Repeats, sortable

PICKED = "\N{DAGGER}"
COLLAPSED = "\N{DOUBLE DAGGER}"
MAX_COLUMNS = 8
"""More scores than these do not fit across a page, so further splits go below."""
_USUAL_SCORES = (
    ("gcd/all", "gcd/old", "gcd/new"),
    ("traditional/novel", "traditional/novel_macro"),
    (LABEL_FREE,),
)
"""A split shows the first of these lists that it has."""
_ERRORS = ("prior/tv", "confusion/")
"""Lower is better for the scores that begin so."""


class Cell(NamedTuple):
    value: str = ""
    deviation: str = ""
    interval: str = ""
    marks: str = ""
    is_best: bool = False


class Column(NamedTuple):
    split: list[Repeats]
    score: str
    is_first: bool
    """Whether it begins the group of its split."""


Rows = dict[str, list[Cell]]
"""The cells of each row, by its name."""


@dataclass
class Block:
    """The splits that stand side by side.

    Attributes:
        groups: Each split's name, and the names of its scores.
        sections: Rows that belong together, each under a title that may be empty.
    """

    title: str
    groups: list[tuple[str, list[str]]]
    sections: list[tuple[str, Rows]] = field(default_factory=list)


class PaperTable(NamedTuple):
    blocks: list[Block]
    caption: str


def paper_table(comparison: Comparison, scores: Sequence[str] = ()) -> PaperTable:
    """Lay out the `scores`, or else the usual ones, in percent."""
    splits = sorted(comparison.splits, key=lambda split: comparison.place_of(split[0]))
    has_block_per_data = comparison.has_several_data_sets and varies("ir", comparison.all_repeats)
    laid_out: list[tuple[str, list[Column]]] = []
    for split in splits:
        keys = scores or _usual_scores(split)
        columns = [Column(split, key, is_first=place == 0) for place, key in enumerate(keys)]
        title = comparison.data_name(split[0]) if has_block_per_data else ""
        if laid_out and laid_out[-1][0] == title and len(laid_out[-1][1] + columns) <= MAX_COLUMNS:
            laid_out[-1][1].extend(columns)
        else:
            laid_out.append((title, columns))
    blocks = [_block(comparison, title, columns) for title, columns in laid_out]
    return PaperTable(blocks, _caption(comparison))


def _usual_scores(split: list[Repeats]) -> list[str]:
    present = {key for repeats in split for scores in repeats.scores.values() for key in scores}
    keys = next((each for each in _USUAL_SCORES if each[0] in present), _USUAL_SCORES[-1])
    return [key for key in keys if key in present or key == LABEL_FREE]


def _block(comparison: Comparison, title: str, columns: list[Column]) -> Block:
    block = Block(title, groups=[])
    for column in columns:
        if column.is_first:
            name = comparison.split_name(column.split[0]).removeprefix(f"{title}, ")
            block.groups.append((names.capitalized(name) if name != title else "", []))
        block.groups[-1][1].append(names.score_name(column.score))

    members = [repeats for column in columns if column.is_first for repeats in column.split]
    members.sort(
        key=lambda repeats: (
            names.method_place(repeats.label["experiment"]),
            [sortable(repeats.label[key]) for key in comparison.method_keys],
        )
    )
    scores: Rows = {}
    differences: Rows = {}
    published: Rows = {}
    for method in gathered(members, comparison.method_name):
        name = comparison.method_name(method[0])
        for rows in (scores, differences, published):
            rows[name] = []
        for column in columns:
            repeats = next((each for each in method if each in column.split), None)
            difference = comparison.difference(repeats, column.score) if repeats else None
            scores[name].append(_score_cell(comparison, repeats, column))
            differences[name].append(_difference_cell(difference))
            figure = repeats.paper.get(column.score) if repeats else None
            published[name].append(Cell(_percent(figure)))
    baseline = names.method_name(comparison.baseline or "")
    sections = [
        ("", scores),
        ("", {"One cluster": list(map(_one_cluster_cell, columns))}),
        (f"Difference from {baseline}", differences),
        ("As published by Yang et al. (2023)", published),
    ]
    for heading, rows in sections:
        filled = {name: cells for name, cells in rows.items() if any(x.value for x in cells)}
        if filled or rows is scores:
            block.sections.append((heading, rows if rows is scores else filled))
    return block


def _score_cell(comparison: Comparison, repeats: Repeats | None, column: Column) -> Cell:
    mean = repeats.mean(column.score) if repeats else None
    if repeats is None or mean is None:
        return Cell()
    # A collapsed run can have a small error of its prior, which is no merit.
    contenders = [x for x in column.split if not (x.collapsed and column.score == "prior/tv")]
    means = [each.mean(column.score) for each in contenders]
    rivals = [each for each in means if each is not None]
    best = (min if column.score.startswith(_ERRORS) else max)(rivals, default=None)
    marks = PICKED if comparison.is_label_free_pick(repeats) else ""
    marks += COLLAPSED if repeats.collapsed else ""
    return Cell(
        value=_percent(mean),
        deviation=_percent(repeats.deviation(column.score)),
        marks=marks if column.is_first else "",
        is_best=len(rivals) > 1 and repeats in contenders and _percent(mean) == _percent(best),
    )


def _difference_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return Cell()
    interval = f"[{_percent(difference.low)}, {_percent(difference.high)}]"
    return Cell(
        f"{100 * difference.mean:+.1f}", interval="" if difference.low is None else interval
    )


def _one_cluster_cell(column: Column) -> Cell:
    """On a long tail, an accuracy says little without that of a single cluster."""
    is_accuracy = column.score == "traditional/novel"
    return Cell(_percent(column.split[0].mean("traditional/one_cluster")) if is_accuracy else "")


def _percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def _caption(comparison: Comparison) -> str:
    everything = comparison.all_repeats
    counts = sorted({len(repeats.scores) for repeats in everything})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    data = "" if comparison.has_several_data_sets else f" on {comparison.data_name(everything[0])}"
    spread = f"as the mean and standard deviation over {seeds} seeds"
    sentences = [f"Scores{data} in percent, {'of one seed' if seeds == '1' else spread}."]
    if comparison.baseline:
        sentences.append(f"Differences pair runs by seed, with {CONFIDENCE:.0%} t intervals.")
    if any(map(comparison.is_label_free_pick, everything)):
        sentences.append(f"{PICKED} marks the setting that the label-free score picks.")
    for repeats in everything:
        if repeats.collapsed:
            sentences.append(
                f"{COLLAPSED} {len(repeats.collapsed)} of {len(repeats.scores)} runs collapsed: "
                f"{comparison.method_name(repeats)} ({comparison.split_name(repeats)})."
            )
    return " ".join(sentences)
