"""Copy finished runs into experiments/results, one line of JSON for each.

python -m experiments.record DIR ...
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from byop_lightning.config.settings import HOUSEKEEPING, HOW_NOT_WHAT, Config, config_hash, without
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.migrations.configs import migrated
from byop_lightning.project.folder import RunFolder
from byop_lightning.sweeps.summary import find_runs, settings_except

RESULTS = Path(__file__).parent / "results"
BASELINES = RESULTS / "baselines.json"
Record = dict[str, Any]
# Without the experiment's name, uno with BYOP's parts swapped in is the same setting as uno_byop.
_IGNORED = (*HOW_NOT_WHAT, "choices.experiment")


def setting_of(config: Config) -> Config:
    """The flat settings that the runs of one table cell share."""
    return settings_except(migrated(config), _IGNORED)


def is_repeated_by(recorded: Config, setting: Config) -> bool:
    """Whether `setting` gives every value of a `recorded` one. Keys added since do not matter."""
    return recorded.items() <= setting.items()


def read_records(pattern: str = "*.jsonl") -> list[Record]:
    files = sorted(RESULTS.glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def read_prior(run: Path) -> dict[str, list[float]]:
    """Return the `estimated` and the `true` shares of a run's novel classes."""
    with (run / "prior.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        name: [round(float(row[name]), 4) for row in rows if row.get(name)]
        for name in ("estimated", "true")
    }


def record(parent: Path) -> None:
    """A run replaces any earlier one of its setting and seed, however that was started."""
    by_file: dict[str, list[Record]] = defaultdict(list)
    for config, scores, path, has_collapsed in find_runs(parent):
        if "name" not in config["data"]:
            continue  # Someone's own images.
        environment = json.loads((path / "environment.json").read_text())
        prior = read_prior(path)
        fresh = {
            "id": config_hash(config),
            "seed": config["seed"],
            **{key: environment[key] for key in ("commit", "hardware", "ranks", "precision")},
            "num_clusters": len(prior["estimated"]),
            "has_collapsed": has_collapsed,
            "prior": prior,
            "scores": {key: round(value, 4) for key, value in scores.items()},
            "config": without(config, HOUSEKEEPING),
        }
        if config["num_novel"] == "auto":
            fresh["count"] = read_checkpoint(RunFolder(path).checkpoint)[RECORD]["findings"][
                "count"
            ]
        by_file["{data}-{recipe}.jsonl".format(**config["choices"])].append(fresh)
    for name, records in by_file.items():
        kept = [(each, setting_of(each["config"])) for each in read_records(name)]
        for fresh in records:
            setting = setting_of(fresh["config"])
            kept = [
                (old, earlier)
                for old, earlier in kept
                if not (old["seed"] == fresh["seed"] and is_repeated_by(earlier, setting))
            ]
            kept.append((fresh, setting))
        ordered = sorted((each for each, _ in kept), key=lambda each: each["id"])
        lines = [json.dumps(each, separators=(",", ":")) for each in ordered]
        (RESULTS / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        if any(folder.rglob("metrics.json")):
            record(folder)
        else:
            print(f"No run in {folder} has finished yet.")
