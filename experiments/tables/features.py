"""The tables on features and models, from real images."""

from functools import cache
from statistics import mean
from typing import Any

from experiments.pools.accuracy import read_records
from experiments.pools.features import AMOUNTS, FILE, THINNED, UNTUNED_SETS
from experiments.pools.splits import ALL_SETS
from experiments.tables.markdown import table

TITLES = {"cifar100": "CIFAR-100", "fashion": "Fashion-MNIST", THINNED: "Plankton"}
MODELS = {
    "default": "facebook/dinov2-small",
    "dinov2-base": "facebook/dinov2-base",
    "siglip2": "google/siglip2-base-patch16-224",
}
SPEEDS = FILE.with_name("model_speeds.json")


@cache
def _runs(variant: str, name: str, amount: str) -> list[dict[str, Any]]:
    wanted = {"variant": variant, "set": name, "amount": amount}
    return [record for record in read_records(FILE) if wanted.items() <= record.items()]


def _percent(variant: str, name: str, amount: str) -> float:
    return 100 * mean(run["all"] for run in _runs(variant, name, amount))


def _title(name: str) -> str:
    return TITLES.get(name, name.title())


def gains() -> str:
    """The default beside `model.features=pooled`, with every seed."""
    rows = []
    for name in (*ALL_SETS, *UNTUNED_SETS):
        for amount in AMOUNTS:
            runs = _runs("default", name, amount)
            chosen = ", ".join(dict.fromkeys(f"`{run['features']}`" for run in runs))
            seeds = ", ".join(f"{100 * run['all']:.1f}" for run in runs)
            own = _percent("pooled", name, amount)
            auto = _percent("default", name, amount)
            figures = [f"{own:.1f}", f"{auto:.1f} ({seeds})", f"{auto - own:+.1f}"]
            rows.append([f"{_title(name)}, {amount}", chosen, f"`{runs[0]['merging']}`", *figures])
    return table(["Set, labels", "Chosen", "Merging", "`pooled`", "Default (seeds)", "Gain"], rows)


def models() -> str:
    """Each model's speed, and its accuracy with the usual labels and with few."""
    names = [THINNED if name == "plankton" else name for name in ALL_SETS]
    speeds = {record["model"]: record["images_a_second"] for record in read_records(SPEEDS)}
    rows = []
    for variant, model in MODELS.items():
        scores = [[_percent(variant, name, amount) for amount in AMOUNTS] for name in names]
        scores.append([mean(each) for each in zip(*scores, strict=True)])
        cells = ["{:.1f} ({:.1f})".format(*each) for each in scores]
        rows.append([f"`{model}`", f"{speeds[model]:.1f}", *cells])
    return table(["Model", "Images a second", *map(_title, names), "Mean"], rows)
