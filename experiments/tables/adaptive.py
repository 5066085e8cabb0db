"""The tables of `experiment=adaptive` from scratch, in docs/results.md."""

from byop_lightning.sweeps.summary import Repeats
from experiments import adaptive
from experiments.lookup import runs_of
from experiments.tables.markdown import NOT_RUN, table
from experiments.tables.methods import cell


def _first_seed(command: str) -> Repeats:
    scores = {seed: each for seed, each in runs_of(command).scores.items() if seed == 0}
    return Repeats({}, scores, {})


def ablation() -> str:
    columns = {
        "Traditional": "traditional/novel",
        "Class-averaged": "traditional/novel_macro",
        "Prior error": "prior/tv",
        "Base classes": "aware/base",
    }
    rows = [
        [title, *(cell(_first_seed(command), key) or NOT_RUN for key in columns.values())]
        for title, command in adaptive.ABLATION.items()
    ]
    return table(["CIFAR-10, ratio 10", *columns], rows)


def other_data() -> str:
    def pair(runs: Repeats) -> str:
        text = f"{cell(runs, 'traditional/novel')} ({cell(runs, 'traditional/novel_macro')})"
        return text if runs.scores else NOT_RUN

    rows = []
    for title in adaptive.SPLITS:
        runs = {name: _first_seed(each) for name, each in adaptive.commands_of(title).items()}
        cells = [pair(runs[name]) if name in runs else "" for name in adaptive.METHODS]
        rows.append([title, *cells, cell(runs["uno"], "traditional/one_cluster")])
    return table(["Split, ratio", *(f"`{name}`" for name in adaptive.METHODS), "One cluster"], rows)
