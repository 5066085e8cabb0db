"""The tables on real pools. Seeds 0 to 2 were tuned on, and seeds 3 to 5 were not."""

from collections.abc import Sequence
from functools import cache
from statistics import mean
from typing import Any

from experiments.pools import ablation
from experiments.pools.accuracy import FILE, METHODS, OURS, SEEDS, Scores, read_records
from experiments.pools.splits import ALL_SETS, AMOUNTS, BROAD_SETS
from experiments.tables.markdown import table

TUNED = (0, 1, 2)
HELD_OUT = (3, 4, 5)
SETS = {"real": ALL_SETS, "broad": BROAD_SETS}


def _title(name: str) -> str:
    return "CIFAR-10" if name == "cifar10" else name.replace("_", " ").capitalize()


@cache
def _records() -> list[dict[str, Any]]:
    return read_records(FILE)


def _runs(method: str, name: str, amount: str, seeds: Sequence[int]) -> list[Scores]:
    return [
        record[amount]
        for record in _records()
        if (record["method"], record["set"]) == (method, name) and record["seed"] in seeds
    ]


def _percents(
    method: str, names: Sequence[str], amount: str, seeds: Sequence[int], key: str = "all"
) -> list[float]:
    """Return each set's score, and then their mean."""
    scores = [100 * mean(x[key] for x in _runs(method, name, amount, seeds)) for name in names]
    return [*scores, mean(scores)]


def headline() -> str:
    """Ours beside the best peer of each cell, on the seeds that nothing was tuned on."""
    rows = []
    for amount in AMOUNTS:
        *peers, own = (_percents(method, ALL_SETS, amount, HELD_OUT)[:-1] for method in METHODS)
        best = list(map(max, zip(*peers, strict=True)))
        pairs = zip([*own, mean(own)], [*best, mean(best)], strict=True)
        rows.append([amount.title(), *(f"{ours:.1f} ({peer:.1f})" for ours, peer in pairs)])
    return table(["Labels", *map(_title, ALL_SETS), "Mean"], rows)


def comparison(kind: str) -> str:
    """A cell is the tuned seeds, with the others in brackets. The best of the others is bold."""
    names = SETS[kind]
    rows = []
    for amount in AMOUNTS:
        held_out = {method: _percents(method, names, amount, HELD_OUT) for method in METHODS}
        best = list(map(max, zip(*held_out.values(), strict=True)))
        for method in METHODS:
            tuned = _percents(method, names, amount, TUNED)
            cells = [
                f"{first:.1f} (**{second:.1f}**)"
                if second == top
                else f"{first:.1f} ({second:.1f})"
                for first, second, top in zip(tuned, held_out[method], best, strict=True)
            ]
            rows.append([amount.title(), f"`{method}`" if method == OURS else method, *cells])
    return table(["Labels", "Method", *map(_title, names), "Mean"], rows)


def each_seed() -> str:
    rows = []
    for name in (*ALL_SETS, *BROAD_SETS):
        runs = _runs(OURS, name, "usual", SEEDS)
        cells = ["{all:.1%}, {best:.0f} ({low:.0f} to {high:.0f})".format(**each) for each in runs]
        rows.append([_title(name), int(runs[0]["true_count"]), *cells])
    return table(["Pool", "New classes", *(f"Seed {seed}" for seed in SEEDS)], rows)


def counts() -> str:
    rows = []
    for amount in AMOUNTS:
        for kind, names in SETS.items():
            by_set = [_runs(OURS, name, amount, SEEDS) for name in names]
            runs = [run for each in by_set for run in each]
            ratios = [mean(x["best"] / x["true_count"] for x in each) for each in by_set]
            holds = mean(x["low"] <= x["true_count"] <= x["high"] for x in runs)
            widest = max(x["high"] / max(1, x["low"]) for x in runs)
            cells = [", ".join(f"{x:.2f}" for x in ratios), f"{holds:.0%}", f"{widest:.1f}"]
            rows.append([amount.title(), kind.title(), *cells])
    header = ["Count over the truth, by set", "Range holds the truth", "Top over bottom, at most"]
    return table(["Labels", "Sets", *header], rows)


def checks() -> str:
    titles = {
        ("usual", "macro"): "Accuracy, averaged over classes",
        ("usual", "known"): "Accuracy on the known classes",
        ("closed", "all"): "Accuracy in a closed pool",
        ("usual", "called_new"): "Share called new, in a pool of known classes alone",
        ("usual", "calibration_error"): "Calibration error",
        ("few", "calibration_error"): "The same, with few labels",
        ("none", "calibration_error"): "The same, with none",
        ("usual", "auroc"): "AUROC of confidence",
        ("usual", "novelty_auroc"): "AUROC of `novelty`, for withheld classes",
        ("usual", "neighbor_auroc"): "The same, of the distance to the nearest neighbour",
        ("usual", "unseen_flagged"): "Share that `predict` flags, of withheld classes",
        ("usual", "seen_flagged"): "The same, of new images of the other classes",
    }
    rows = [
        [title, *(f"{x:.1f}" for x in _percents(OURS, ALL_SETS, amount, HELD_OUT, key))]
        for (amount, key), title in titles.items()
    ]
    return table(["Percent", *map(_title, ALL_SETS), "Mean"], rows)


def worth() -> str:
    """What the whole rule gains over each variant without one step."""
    whole, *variants = read_records(ablation.FILE)
    rows = []
    for variant in variants:
        gains = {
            (name, amount): 100 * (whole[amount][name] - variant[amount][name])
            for amount in AMOUNTS
            for name in ablation.SETS
        }
        means = [mean(gains[name, amount] for name in ablation.SETS) for amount in AMOUNTS]
        name, amount = max(gains, key=gains.__getitem__)
        most = f"{gains[name, amount]:+.1f} on {_title(name)}, {amount}"
        rows.append([variant["without"], *(f"{x:+.1f}" for x in means), most])
    return table(["Step", *(amount.title() for amount in AMOUNTS), "At most"], rows)
