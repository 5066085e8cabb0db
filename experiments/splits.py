"""The splits on which rules for the unknown prior are compared, as overrides by name.

python -m experiments.splits [key=value ...] runs every comparison of docs/results.md.
"""

import sys

from byop_lightning.cli.main import main


def _cifar100(name: str) -> dict[str, str]:
    sizes = {1: " data.head_size=50", 10: "", 100: ""}
    title = name.upper().replace("_", "-")
    return {
        f"{title}, {ir}": f"data={name} recipe=frozen ir={ir}{size}" for ir, size in sizes.items()
    }


TUNED = _cifar100("cifar100_20")
_SMALL = "recipe=frozen data.head_size=200 data.test_size=10"
FROZEN_HELD_OUT = {
    **_cifar100("cifar100_50"),
    **{
        f"{title}, {ir}": f"data={name} {_SMALL} ir={ir}"
        for title, name in [("CIFAR-10", "cifar10"), ("Fashion-MNIST", "fashion_mnist")]
        for ir in (1, 10)
    },
    **{
        f"CIFAR100-50, {profile}": "data=cifar100_50 recipe=frozen ir=10 data.head_size=100 "
        f"data.profile={profile}"
        for profile in ("step", "power", "random")
    },
}
DIGITS = {f"Digits from scratch, {ir}": f"data=digits ir={ir}" for ir in (1, 10)}
COUNTED = TUNED | _cifar100("cifar100_50")
RULES = {
    "uno": "experiment=uno",
    "uno_byop": "experiment=uno_byop",
    "parametric tail": "experiment=uno labeler=parametric",
    "relaxed marginal": "experiment=uno labeler=relaxed",
    "cluster sizes": "experiment=uno prior=kmeans",
    "adaptive": "experiment=adaptive",
}
MAIN_RULES = ("uno", "uno_byop", "adaptive")


def _is_frozen_adaptive(command: str) -> bool:
    return {RULES["adaptive"], "recipe=frozen"} <= set(command.split())


def command(split: str, rule: str, *more: str) -> str:
    """On fixed features no table has `adaptive`'s test scores, so few test images are embedded."""
    text = " ".join([split, RULES[rule], *more])
    if _is_frozen_adaptive(text) and "test_size" not in text:
        return f"{text} data.test_size=10"
    return text


def commands() -> list[str]:
    others = (FROZEN_HELD_OUT | DIGITS).values()
    return [
        *(command(split, rule) for split in TUNED.values() for rule in RULES),
        *(command(split, rule) for split in others for rule in MAIN_RULES),
        *(command(split, "adaptive", "num_novel=auto") for split in COUNTED.values()),
    ]


def run(command: str, overrides: list[str]) -> int:
    """On fixed features `adaptive` draws nothing at random, so one seed is enough."""
    seeds = "seed=0" if _is_frozen_adaptive(command) else "seed=0,1,2"
    return main(["-m", seeds, "hydra.sweep.dir=multirun/rules", *command.split(), *overrides])


if __name__ == "__main__":
    sys.exit(max([run(each, sys.argv[1:]) for each in commands()]))
