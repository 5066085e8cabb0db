"""The tables on real pools. Seeds 0 to 2 were tuned on, and seeds 3 to 5 were not."""

import json
from statistics import mean

from experiments.pools.accuracy import FILE, OURS, Scores
from experiments.pools.peers import PEERS
from experiments.pools.splits import SETS
from experiments.tables.markdown import table

SEEDS = {"tuned": slice(0, 3), "held_out": slice(3, 6), "all": slice(0, 6)}


def _runs(method: str, name: str, pool: str, seeds: str = "all") -> list[Scores]:
    return json.loads(FILE.read_text())[method][f"{name}, {pool}"][SEEDS[seeds]]


def _percent(runs: list[Scores], key: str) -> float:
    return 100 * mean(each[key] for each in runs)


def _cells(method: str, seeds: str) -> list[tuple[float, ...]]:
    return [
        tuple(_percent(_runs(method, name, pool, seeds), key) for key in keys)
        for name in SETS
        for pool, keys in [
            ("open", ["all", "macro"]),
            ("open", ["known"]),
            ("closed", ["all", "macro"]),
        ]
    ]


def comparison(seeds: str) -> str:
    """The best figure of each kind is bold."""
    cells = {method: _cells(method, seeds) for method in (*PEERS, OURS)}
    rows = []
    for method, own in cells.items():
        row = [f"`{method}`" if method == OURS else method]
        for column, figures in enumerate(own):
            best = map(max, zip(*(each[column] for each in cells.values()), strict=True))
            texts = [
                f"**{x:.1f}**" if x == top else f"{x:.1f}"
                for x, top in zip(figures, best, strict=True)
            ]
            row.append(" ".join([texts[0], *(f"({each})" for each in texts[1:])]))
        rows.append(row)
    titles = [f"{name.title()}, {part}" for name in SETS for part in ("open", "known", "closed")]
    return table(["Percent", *titles], rows)


def each_seed() -> str:
    rows = [
        [
            f"{name.title()}, {pool}",
            int(_runs(OURS, name, pool)[0]["true_count"]),
            *(
                "{:.1%}, {best:.0f} ({low:.0f} to {high:.0f})".format(each["all"], **each)
                for each in _runs(OURS, name, pool)
            ),
        ]
        for name in SETS
        for pool in ("open", "closed")
    ]
    return table(["Pool", "New classes", *(f"Seed {seed}" for seed in range(6))], rows)


def checks() -> str:
    titles = {
        "calibration_error": "Calibration error, on images given a known class",
        "auroc_named": "AUROC of confidence, on those",
        "auroc": "AUROC of confidence, on the whole pool",
        "called_new": "Share called new, in a pool of known classes alone",
        "novelty_auroc": "AUROC of `novelty`, for withheld classes",
        "neighbor_auroc": "The same, of the distance to the nearest neighbour",
        "unseen_flagged": "Share that `predict` flags, of withheld classes",
        "seen_flagged": "The same, of new images of the other classes",
    }
    columns = {
        f"{name.title()}, seeds {span}": _runs(OURS, name, "open", seeds)
        for name in SETS
        for seeds, span in [("tuned", "0 to 2"), ("held_out", "3 to 5")]
    }
    rows = [
        [title, *(f"{_percent(runs, key) / 100:.3f}" for runs in columns.values())]
        for key, title in titles.items()
    ]
    return table(["", *columns], rows)
