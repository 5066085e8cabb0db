"""Copy finished runs into experiments/results, one line of JSON for each.

python -m experiments.record DIR ...
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from byop_lightning.cli.collect import find_runs
from byop_lightning.cli.config import HOUSEKEEPING, config_hash, without

RESULTS = Path(__file__).parent / "results"
BASELINES = RESULTS / "baselines.json"
Record = dict[str, Any]


def read_records(pattern: str = "*.jsonl") -> list[Record]:
    files = sorted(RESULTS.glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def record(parent: Path) -> None:
    by_file: dict[str, list[Record]] = defaultdict(list)
    for config, scores, path in find_runs(parent):
        if "name" not in config["data"]:
            continue  # Someone's own images.
        environment = json.loads((path / "environment.json").read_text())
        fresh = {
            "id": config_hash(config),
            "seed": config["seed"],
            **{key: environment[key] for key in ("commit", "hardware", "ranks", "precision")},
            "num_clusters": len((path / "prior.csv").read_text().splitlines()) - 1,
            "scores": {key: round(value, 4) for key, value in scores.items()},
            "config": without(config, HOUSEKEEPING),
        }
        by_file["{data}-{recipe}.jsonl".format(**config["choices"])].append(fresh)
    for name, records in by_file.items():
        by_id = {each["id"]: each for each in [*read_records(name), *records]}
        lines = [json.dumps(by_id[key], separators=(",", ":")) for key in sorted(by_id)]
        (RESULTS / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        record(Path(argument))
