"""Run the paper's tables, the most wanted rows first, for as long as there is time.

python -m experiments.paper [--minutes N] [key=value ...]

When the time is up, the running job stops as it does on SIGTERM. The same command goes on from its
last checkpoint, and passes over what has finished.
"""

import argparse
import math
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.config.overrides import expand, key_of
from experiments import figures

SWEEPS = Path(__file__).parent / "sweeps"
LATER_SWEEPS = ("ablation", "adjustment", "figures")
MAIN_METHODS = ("uno", "uno_byop", "comex", "comex_byop")


def commands(overrides: Sequence[str]) -> list[list[str]]:
    """List the sweeps in their order. The user's `overrides` replace an axis, or add a setting.

    A data set is completed before the next begins, from CIFAR-10 on. Within it, the four main
    methods come before the others, and each seed before the next.
    """
    axes = {key_of(axis[0]): axis for axis in expand([*_read("comparison"), *overrides])}
    methods = [each.partition("=")[2] for each in axes["experiment"]]
    main_methods = [name for name in methods if name in MAIN_METHODS]
    other_methods = [name for name in methods if name not in MAIN_METHODS]
    found = []
    for data in axes["data"]:
        for names in filter(None, [main_methods, other_methods]):
            for seed in axes["seed"]:
                part = [data, seed, f"experiment={','.join(names)}"]
                found.append(_sweep("comparison", [*overrides, *part]))
    return found + [_sweep(name, overrides) for name in LATER_SWEEPS]


def _read(name: str) -> list[str]:
    return shlex.split((SWEEPS / f"{name}.txt").read_text(encoding="utf-8"), comments=True)


def _sweep(name: str, overrides: Sequence[str]) -> list[str]:
    return ["-m", *_read(name), f"hydra.sweep.dir=multirun/{name}", *overrides]


def run_until(deadline: float, arguments: Sequence[str]) -> int | None:
    """Run one sweep, and return its exit code, or None if the `deadline` stopped it."""
    left = deadline - time.monotonic()
    if left <= 0:
        return None
    with subprocess.Popen([sys.executable, "-m", "byop_lightning", *arguments]) as process:
        try:
            return process.wait(left if math.isfinite(left) else None)
        except subprocess.TimeoutExpired:
            process.terminate()
            return None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=math.inf)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_intermixed_args(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    num_failed = 0
    for command in commands(options.overrides):
        code = run_until(deadline, command)
        if code is None:
            print("The time is up. Run the same command again to go on.")
            break
        num_failed += code != 0
    else:
        if not num_failed:
            figures.main(Path("multirun/figures"), Path(__file__).parents[1] / "docs/images")
    if num_failed:
        print(f"Jobs failed in {num_failed} of the sweeps. They are named above.", file=sys.stderr)
    return int(num_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
