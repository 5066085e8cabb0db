"""A run's estimated prior beside the true one, as a picture.

python -m experiments.prior_figure RUN_DIR FILE.png
"""

import csv
import sys
from pathlib import Path

import numpy as np

from byop_lightning.project.outputs import figures


def draw_prior(run: Path, out: Path) -> None:
    with (run / "prior.csv").open() as file:
        prior = np.array([[row["estimated"], row["true"]] for row in csv.DictReader(file)], float)
    figures.prior_bars(*prior.T).savefig(out)


if __name__ == "__main__":
    draw_prior(*map(Path, sys.argv[1:]))
