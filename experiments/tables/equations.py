"""The tables that show each of the paper's equations beside our default."""

import json

from byop_lightning.sweeps.summary import Repeats
from experiments.equations import FILE, SPLITS
from experiments.tables.markdown import table


def _runs(split: str, marginal: str = "floored", logit_adjustment: str = "fitted") -> Repeats:
    records = [
        record
        for record in json.loads(FILE.read_text())
        if (record["split"], record["marginal"]) == (split, marginal)
        and record["logit_adjustment"] == logit_adjustment
    ]
    return Repeats(
        label={},
        scores={record["seed"]: record["scores"] for record in records},
        paper={},
        collapsed=[record["seed"] for record in records if record["has_collapsed"]],
    )


def _each_seed(runs: Repeats, key: str) -> str:
    return ", ".join(f"{100 * runs.scores[seed][key]:.1f}" for seed in sorted(runs.scores))


def marginal() -> str:
    columns = {
        "Traditional": "traditional/novel",
        "Class-averaged": "traditional/novel_macro",
        "Prior error": "prior/tv",
    }
    rows = []
    for split in SPLITS:
        for name in ("floored", "exact"):
            runs = _runs(split, marginal=name)
            cells = [_each_seed(runs, "traditional/novel"), *map(runs.text, columns.values())]
            rows.append([split, f"`{name}`", *cells, str(len(runs.collapsed))])
    return table(["Split", "`labeler.marginal`", "Each seed", *columns, "Collapsed"], rows)


def adjustment() -> str:
    columns = {
        "Aware base": "aware/base",
        "Aware novel": "aware/novel",
        "Agnostic all": "agnostic/all",
    }
    rows = []
    for split in SPLITS:
        for title, settings, suffix in [
            ("None", {}, ""),
            ("`fitted`", {}, "_adjusted"),
            ("`exact`", {"logit_adjustment": "exact"}, "_adjusted"),
            ("Both exact", {"logit_adjustment": "exact", "marginal": "exact"}, "_adjusted"),
        ]:
            runs = _runs(split, **settings)
            cells = [runs.text(key + suffix) for key in columns.values()]
            rows.append([split, title, _each_seed(runs, f"aware/base{suffix}"), *cells])
    return table(["Split", "`logit_adjustment`", "Each seed", *columns], rows)
