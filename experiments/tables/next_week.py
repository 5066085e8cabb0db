"""The table of next week in docs/pools.md."""

from experiments.pools.accuracy import read_records
from experiments.pools.next_week import FILE, PRECISION
from experiments.tables.markdown import table

SETS = ("signs", "grocery", "plankton")
ROWS = {
    "`predict`": "predict",
    "Regression on the given and confirmed labels": "on_answers",
    "Regression on all exported labels": "on_export",
    "Expected accuracy": "expected",
    "Calibration error": "calibration",
    "Flagged": "flagged",
    f"Precision, where {PRECISION:.0%} was asked": "precision",
    "Left to a person, as expected": "expected_left",
    "Left to a person": "left",
    "The same class in ONNX": "onnx",
}


def outcomes() -> str:
    records = sorted(read_records(FILE), key=lambda record: record["seed"])

    def cell(name: str, key: str) -> str:
        runs = (record for record in records if record["set"] == name)
        return ", ".join(
            "no threshold" if key == "precision" and run["left"] == 1 else f"{100 * run[key]:.1f}"
            for run in runs
        )

    rows = [[title, *(cell(name, key) for name in SETS)] for title, key in ROWS.items()]
    return table(["", *map(str.title, SETS)], rows)
