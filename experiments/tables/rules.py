"""The tables of the rules for the prior in docs/results.md."""

import json

from byop_lightning.sweeps.summary import Repeats
from experiments import splits
from experiments.lookup import records_of, runs_of
from experiments.record import BASELINES
from experiments.tables.markdown import NOT_RUN, table, with_source

NOVEL = "traditional/novel_final"
SCORES = (NOVEL, f"{NOVEL}_macro")
CLASSIC = ("k-means", "spectral")


def _baseline(split: str, name: str) -> Repeats:
    recorded = json.loads(BASELINES.read_text())["splits"] if BASELINES.exists() else {}
    return Repeats({}, dict(enumerate(recorded.get(split, {}).get(name, []))), {})


def _percent(runs: Repeats, key: str) -> float:
    return 100 * (runs.mean(key) or 0)


def _pair(runs: Repeats) -> str:
    """Accuracy, with class-averaged accuracy in brackets."""
    if not runs.scores:
        return NOT_RUN
    return "{:.1f} ({:.1f})".format(*(_percent(runs, key) for key in SCORES))


def _lead(ours: Repeats, rivals: list[Repeats]) -> str:
    if not all(each.scores for each in (ours, *rivals)):
        return NOT_RUN
    leads = (_percent(ours, key) - max(_percent(each, key) for each in rivals) for key in SCORES)
    return "{:+.1f} ({:+.1f})".format(*leads)


def comparison() -> str:
    rows = []
    planned = splits.commands()
    columns = [*CLASSIC, *splits.RULES]
    for title, split in (splits.TUNED | splits.FROZEN_HELD_OUT | splits.DIGITS).items():
        commands = {name: splits.command(split, name) for name in splits.RULES}
        runs = {name: runs_of(each) for name, each in commands.items() if each in planned}
        runs |= {name: _baseline(split, name) for name in CLASSIC if title not in splits.DIGITS}
        cells = {name: _pair(each) for name, each in runs.items()}
        best = max(runs, key=lambda name: _percent(runs[name], NOVEL))
        if runs[best].scores:
            cells[best] = f"**{cells[best]}**"
        lead = _lead(runs["adaptive"], [runs["uno"], runs["uno_byop"]])
        rows.append([title, *(cells.get(name, "") for name in columns), lead])
    return with_source(table(["Split, ratio", *columns, "Lead"], rows), planned)


def counts() -> str:
    rows = []
    commands = []
    for title, split in splits.COUNTED.items():
        given = splits.command(split, "adaptive")
        estimated = splits.command(split, "adaptive", "num_novel=auto")
        true = "".join(str(record["num_clusters"]) for record in records_of(given)[:1])
        counts = (record["count"] for record in records_of(estimated))
        spans = ("{best} ({low} to {high})".format(**each) for each in counts)
        scores = _pair(runs_of(given)), _pair(runs_of(estimated))
        lead = _lead(runs_of(estimated), [runs_of(given)])
        rows.append([title, true, ", ".join(dict.fromkeys(spans)) or NOT_RUN, *scores, lead])
        commands += [given, estimated]
    header = ["Split, ratio", "Classes", "Estimate (range)", "Count given", "`auto`", "Change"]
    return with_source(table(header, rows), commands)
