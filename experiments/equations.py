"""The paper's two equations beside our defaults, on one machine.

python -m experiments.equations [key=value ...]
"""

import json
import sys
from pathlib import Path

from byop_lightning.cli.main import main
from byop_lightning.sweeps.summary import find_runs

FILE = Path(__file__).parent / "results" / "equations.json"
SPLITS = {
    "Digits, ratio 10": "data=digits ir=10",
    "CIFAR100-20, ratio 100": "data=cifar100_20 recipe=frozen ir=100 data.head_size=200 "
    "data.test_size=10",
}
GRID = ["labeler.marginal=floored,exact", "logit_adjustment=fitted,exact", "seed=3,4,5"]


def run(overrides: list[str]) -> None:
    records = []
    for number, (title, split) in enumerate(SPLITS.items()):
        parent = Path("outputs/equations", str(number)).absolute()
        settings = [*split.split(), *GRID, f"hydra.sweep.dir={parent}", *overrides]
        if main(["-m", "experiment=uno_byop", *settings]):
            sys.exit(1)
        for config, scores, folder, has_collapsed in find_runs(parent):
            environment = json.loads((folder / "environment.json").read_text())
            record = {
                "split": title,
                "marginal": config["labeler"]["marginal"],
                "logit_adjustment": config["logit_adjustment"],
                "seed": config["seed"],
                "has_collapsed": has_collapsed,
                **{key: environment[key] for key in ("commit", "hardware", "precision")},
                "scores": {key: round(score, 4) for key, score in scores.items()},
            }
            records.append(json.dumps(record))
    FILE.write_text("[\n" + ",\n".join(records) + "\n]\n")


if __name__ == "__main__":
    run(sys.argv[1:])
