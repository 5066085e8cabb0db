"""The paper's tables, at its recipe or a cheaper one."""

import csv
import shlex
from pathlib import Path

from byop_lightning.config.overrides import jobs
from byop_lightning.sweeps.summary import Repeats, paper_scores
from experiments.lookup import runs_of
from experiments.record import read_records
from experiments.splits import FROZEN_HELD_OUT
from experiments.tables.markdown import NOT_RUN, table, with_source

EXPERIMENTS = Path(__file__).parents[1]
METHODS = ("rs", "rs_plus", "ncl", "uno", "uno_byop", "comex", "comex_byop")
TRADITIONAL = {
    "Traditional": "traditional/novel",
    "Class-averaged": "traditional/novel_macro",
    "One cluster": "traditional/one_cluster",
}
ON_TEST = {
    f"{protocol.title()} {part}": f"{protocol}/{part}"
    for protocol in ("aware", "agnostic")
    for part in ("base", "novel", "all")
}
# By the prefix of their columns in paper_breakdown.csv.
PARTS = {
    "train_novel": ("Novel, training images", "traditional/novel"),
    "test_base": ("Base, test images", "aware/base"),
    "test_novel": ("Novel, test images", "aware/novel"),
}
SHOTS = {"many": "_many", "medium": "_medium", "few": "_few", "all": ""}


def cell(runs: Repeats, key: str, paper: str = "") -> str:
    if key == "traditional/one_cluster":  # It is the same for every seed.
        return runs.text(key).partition(" ±")[0]
    ours = runs.text(key) or ("–" if runs.scores else "")  # noqa: RUF001
    return f"{ours} [{paper}]".strip() if paper else ours


def each_seed(runs: Repeats, key: str = "traditional/novel") -> str:
    return ", ".join(f"{100 * scores[key]:.1f}" for scores in runs.scores.values()) or NOT_RUN


def headline() -> str:
    """UNO with and without BYOP on frozen CIFAR100-50, which no recipe was tuned on."""
    columns = TRADITIONAL | {"Base classes": "aware/base", "Prior error": "prior/tv"}
    rows = []
    for ir in (1, 10, 100):
        split = FROZEN_HELD_OUT[f"CIFAR100-50, {ir}"]
        for name in ("uno", "uno_byop"):
            runs = runs_of(f"{split} experiment={name}")
            cells = [cell(runs, key) for key in columns.values()]
            rows.append([str(ir), f"`{name}`", each_seed(runs), *cells])
    return table(["Ratio", "Method", "Each seed", *columns], rows)


def comparison(data: str, recipe: str, *ratios: str) -> str:
    columns = TRADITIONAL | ON_TEST
    rows = []
    commands = []
    for ir in ratios:
        for method in METHODS:
            commands.append(f"data={data} recipe={recipe} ir={ir} experiment={method}")
            runs = runs_of(commands[-1])
            paper = paper_scores(data, int(ir), method) if recipe == "paper" else {}
            quoted = {key: f"{100 * value:.1f}" for key, value in paper.items()}
            cells = [cell(runs, key, quoted.get(key, "")) for key in columns.values()]
            rows.append([ir, f"`{method}`", each_seed(runs), *cells])
    return with_source(table(["Ratio", "Method", "Each seed", *columns], rows), commands)


def _breakdown(recipe: str) -> list[tuple[dict[str, str], str, dict[str, str]]]:
    """Each row of the paper's breakdown, our command for it, and the figures to quote."""
    rows = csv.DictReader((EXPERIMENTS / "paper_breakdown.csv").read_text().splitlines())
    command = "data={data} ir={ir} experiment=uno prior={prior} loss={temperature} recipe="
    return [(row, command.format(**row) + recipe, row if recipe == "paper" else {}) for row in rows]


def _by_shots(runs: Repeats, part: str, paper: dict[str, str], ending: str = "") -> list[str]:
    return [
        cell(runs, PARTS[part][1] + suffix + ending, paper.get(f"{part}_{shot}", ""))
        for shot, suffix in SHOTS.items()
    ]


def ablation(recipe: str) -> str:
    settings = [each for each in _breakdown(recipe) if each[0]["logit_adjustment"] == "no"]
    tables = []
    for part, (title, key) in PARTS.items():
        companions = dict(list(TRADITIONAL.items())[1:]) if part == "train_novel" else {}
        rows = []
        for row, command, paper in settings:
            runs = runs_of(command)
            cells = [f"{row['prior']}, {row['temperature']}", each_seed(runs, key)]
            cells += _by_shots(runs, part, paper)
            cells += [cell(runs, each) for each in companions.values()]
            rows.append(cells)
        tables.append(table([title, "Each seed", *map(str.title, SHOTS), *companions], rows))
    return with_source("\n\n".join(tables), [command for _, command, _ in settings])


def adjustment(recipe: str) -> str:
    settings = _breakdown(recipe)[-2:]
    rows = []
    for part in ("test_base", "test_novel"):
        for row, command, paper in settings:
            runs = runs_of(command)
            (title, key) = PARTS[part]
            ending = "_adjusted" if row["logit_adjustment"] == "yes" else ""
            cells = each_seed(runs, key + ending), *_by_shots(runs, part, paper, ending)
            rows.append([title, row["logit_adjustment"], *cells])
    header = ["Classes", "Adjusted", "Each seed", *map(str.title, SHOTS)]
    return with_source(table(header, rows), [settings[0][1]])


def paper() -> str:
    """Those tables at the paper's recipe for which a run is recorded."""
    recorded = {record["config"]["choices"]["data"] for record in read_records("*-paper.jsonl")}
    tables = {name: comparison(name, "paper", "100", "10") for name in sorted(recorded)}
    if "cifar100_50" in recorded:
        tables |= {"The ablation": ablation("paper"), "Logit adjustment": adjustment("paper")}
    sections = [f"### {title}\n\n{text}" for title, text in tables.items()]
    return "\n\n".join(sections) or "**No row at the paper's recipe has run.**"


def sweep(name: str, *keys: str) -> str:
    """The jobs of sweeps/`name`.txt, pooled over seeds and named by `keys`."""
    words = shlex.split((EXPERIMENTS / "sweeps" / f"{name}.txt").read_text(), comments=True)
    grid = jobs([word for word in words if not word.startswith("seed=")])
    columns = TRADITIONAL | {"Prior error": "prior/tv"}
    rows = []
    for job in grid:
        runs = runs_of(" ".join(job))
        values = dict(each.split("=") for each in job)
        cells = [cell(runs, key) for key in columns.values()]
        rows.append([*(values[key] for key in keys), each_seed(runs), *cells])
    header = [*(f"`{key}`" for key in keys), "Each seed", *columns]
    return with_source(table(header, rows), map(" ".join, grid))
