"""Whether ComEx + BYOP follows a steep tail on digits without collapsing, over seven seeds.

python -m experiments.steep_tail

Run this after a change to ComEx's wiring. Rounding alone moves a single run, and about one in four
nearly loses the third class, so the check is on medians.
"""

import sys
from pathlib import Path
from statistics import mean, median

from byop_lightning.cli.main import main as run
from byop_lightning.sweeps.summary import find_runs
from experiments.lookup import runs_of
from experiments.record import read_prior

PARENT = Path("outputs/steep_tail").absolute()
SETTINGS = "experiment=comex_byop ir=100 precision=float32 validate_every=60 heads.num_heads=2"


def main() -> int:
    if run(["-m", *SETTINGS.split(), "seed=range(7)", f"hydra.sweep.dir={PARENT}"]):
        return 1
    runs = [(config["seed"], scores, folder) for config, scores, folder, _ in find_runs(PARENT)]
    accuracy = median(scores["traditional/novel"] for _, scores, _ in runs)
    macro = median(scores["traditional/novel_macro"] for _, scores, _ in runs)
    third_share = median(read_prior(folder)["estimated"][2] for _, _, folder in runs)
    base = mean(scores["aware/base"] for seed, scores, _ in runs if seed < 3)
    # The seed moves base accuracy by 15 points, and another processor moves its mean by about 4.
    base_of_comex = runs_of("data=digits ir=100 experiment=comex").mean("aware/base")
    checks = {
        "Accuracy, where plain ComEx has about 0.5": (accuracy, 0.58),
        "Class-averaged accuracy, where one cluster has 0.2": (macro, 0.35),
        "The third cluster's estimated share": (third_share, 0.02),
        "Base accuracy on seeds 0 to 2": (base, base_of_comex - 0.09),
    }
    for title, (value, least) in checks.items():
        print(f"{title}: {value:.3f}, and at least {least:.3f} is wanted.")
    return int(any(value <= least for value, least in checks.values()))


if __name__ == "__main__":
    sys.exit(main())
