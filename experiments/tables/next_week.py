"""The table of next week in docs/pools.md."""

from experiments.pools.accuracy import read_records
from experiments.pools.next_week import FILE, PRECISION
from experiments.tables.markdown import table

SETS = ("signs", "grocery", "plankton")
ROWS = {
    "`predict`": ["predict"],
    "Regression on the given and confirmed labels": ["on_answers"],
    "Regression on all exported labels": ["on_export"],
    "Expected accuracy": ["expected"],
    "Its interval": ["low", "high"],
    "Calibration error": ["calibration"],
    "Flagged": ["flagged"],
    f"Precision, where {PRECISION:.0%} was asked": ["precision"],
    "Left to a person, as expected": ["expected_left"],
    "Left to a person": ["left"],
    "The same class in ONNX": ["onnx"],
}


def outcomes() -> str:
    records = sorted(read_records(FILE), key=lambda record: record["seed"])

    def cell(name: str, keys: list[str]) -> str:
        digits = 1 if len(keys) == 1 else 0
        runs = (record for record in records if record["set"] == name)
        return ", ".join(
            "no threshold"
            if keys == ["precision"] and run["left"] == 1
            else "-".join(f"{100 * run[key]:.{digits}f}" for key in keys)
            for run in runs
        )

    rows = [[title, *(cell(name, keys) for name in SETS)] for title, keys in ROWS.items()]
    return table(["", *map(str.title, SETS)], rows)
