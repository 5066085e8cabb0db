"""The tables of the leaderboard in docs/results.md."""

from functools import cache
from statistics import mean
from typing import Any

from experiments.leaderboard import CIFAR, FILE, METHODS, SEEDS, SETS, WEIGHTED, settings_hash
from experiments.pools.accuracy import read_records
from experiments.tables.markdown import NOT_RUN, table

Runs = list[dict[str, Any]]
SIMGCD = "simgcd, best w"
ROWS = list(dict.fromkeys(SIMGCD if method in WEIGHTED else method for method in METHODS))


@cache
def _current(method: str) -> Runs:
    wanted = {"method": method, "settings": settings_hash(method)}
    return [record for record in read_records(FILE) if wanted.items() <= record.items()]


def _runs(method: str, name: str) -> Runs:
    """Return a method's runs on a set, or none unless all seeds have run."""
    if method == SIMGCD:
        each = [_runs(weighted, name) for weighted in WEIGHTED]
        return max(each, key=lambda runs: _percent(runs, "all")) if all(each) else []
    runs = [record for record in _current(method) if record["set"] == name]
    return sorted(runs, key=lambda run: run["seed"]) if len(runs) == len(SEEDS) else []


def _percent(runs: Runs, key: str) -> float:
    return 100 * mean(run[key] for run in runs)


def _title(name: str) -> str:
    return "CIFAR-100" if name == CIFAR else name.title()


def _label(method: str) -> str:
    command, comma, rest = method.partition(",")
    return f"`{command}`{comma}{rest}"


def board() -> str:
    """All / Old / New, the class average, and the seconds of one core."""

    def cell(runs: Runs, best: float) -> str:
        if not runs:
            return NOT_RUN
        whole, old, new, macro = (_percent(runs, key) for key in ("all", "old", "new", "macro"))
        first = f"**{whole:.1f}**" if whole == best else f"{whole:.1f}"
        return f"{first} / {old:.1f} / {new:.1f} ({macro:.1f})"

    runs = {method: [_runs(method, name) for name in SETS] for method in ROWS}
    columns = zip(*runs.values(), strict=True)
    best = [max((_percent(x, "all") for x in column if x), default=0) for column in columns]
    rows = []
    for method, by_set in runs.items():
        seconds = (
            f"{mean(x['seconds'] for each in by_set for x in each):.0f}" if all(by_set) else ""
        )
        rows.append([_label(method), *map(cell, by_set, best), seconds])
    return table(["Method", *map(_title, SETS), "Seconds"], rows)


def weights() -> str:
    """All for each seed, and the mean class average, for SimGCD's entropy weights and for BYOP."""

    def cell(runs: Runs) -> str:
        seeds = ", ".join(f"{100 * run['all']:.1f}" for run in runs)
        return f"{seeds} ({_percent(runs, 'macro'):.1f})" if runs else NOT_RUN

    rows = [
        [_label(method), *(cell(_runs(method, name)) for name in SETS)]
        for method in [*WEIGHTED, "simgcd_byop"]
    ]
    return table(["Method", *map(_title, SETS)], rows)
