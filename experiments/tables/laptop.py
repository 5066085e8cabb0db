"""The README's table: CIFAR-10 at the recipe for a CPU, beside the paper's figures."""

from byop_lightning.sweeps.summary import paper_scores
from experiments.lookup import records_of, runs_of
from experiments.tables.markdown import table, with_source
from experiments.tables.methods import cell, each_seed

RATIOS = (10, 100)
METHODS = ("uno", "uno_byop", "comex", "comex_byop", "adaptive")


def command_of(ratio: int, method: str) -> str:
    return f"data=cifar10 recipe=laptop ir={ratio} experiment={method}"


def beside_paper() -> str:
    rows = []
    for ratio in RATIOS:
        for method in METHODS:
            runs = runs_of(command_of(ratio, method))
            scores = paper_scores("cifar10", ratio, method)
            paper = {key: f"{100 * score:.1f}" for key, score in scores.items()}
            rows.append(
                [
                    ratio,
                    f"`{method}`" if paper else f"**`{method}`** (ours)",
                    each_seed(runs),
                    cell(runs, "traditional/novel", paper.get("traditional/novel", "")),
                    cell(runs, "traditional/novel_macro"),
                    cell(runs, "traditional/one_cluster"),
                    cell(runs, "aware/base", paper.get("aware/base", "")),
                ]
            )
    columns = ["Traditional [paper]", "Class-averaged", "One cluster", "Base classes [paper]"]
    return table(["Ratio", "Method", "Each seed", *columns], rows)


def details() -> str:
    """The scores of the same runs that the README's table leaves out."""
    columns = {
        "NMI": "traditional/novel_nmi",
        "Prior error": "prior/tv",
        "Aware novel": "aware/novel",
        "Agnostic base": "agnostic/base",
        "Agnostic novel": "agnostic/novel",
    }
    rows = []
    commands = []
    for ratio in RATIOS:
        for method in METHODS:
            command = command_of(ratio, method)
            commands.append(command)
            cells = [cell(runs_of(command), key) for key in columns.values()]
            num_collapsed = sum(record["has_collapsed"] for record in records_of(command))
            rows.append([ratio, f"`{method}`", *cells, num_collapsed])
    return with_source(table(["Ratio", "Method", *columns, "Collapsed"], rows), commands)
