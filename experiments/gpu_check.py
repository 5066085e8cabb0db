"""Compare a GPU with the CPU, and time both. It is meant to take a few minutes.

python -m experiments.gpu_check [--model NAME] [--small]

It exits with 1 if any result differs by more than rounding can explain.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from byop_lightning import InputError, embed
from byop_lightning.clustering.neighbors import centered, search, searching_on
from byop_lightning.config.composing import compose
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.pipeline import Training
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.training.callbacks import Monitor
from byop_lightning.utils.hardware import choose_device, describe
from byop_lightning.utils.logs import hush_lightning
from experiments.benchmarks import measure, step

Check = Callable[[str, argparse.Namespace], np.ndarray]
"""Does some work on an accelerator, and returns numbers that must not depend on it."""
TOLERANCE = 0.02
"""Of the largest number. A GPU convolves in TF32, which keeps three decimal digits."""


def training(experiment: str, *overrides: str, on_gpu: Sequence[str] = ()) -> Check:
    """Return the losses of one short epoch of each stage, with every queue and prior in use.

    Args:
        on_gpu: More overrides for the GPU alone, which must not change the losses.
    """

    def check(accelerator: str, options: argparse.Namespace) -> np.ndarray:
        settings = [f"experiment={experiment}", f"accelerator={accelerator}", "precision=float32"]
        settings += ["epochs=1", "pretrain_epochs=1", "data.head_size=30", "batch_size=32"]
        if "byop" in experiment:
            settings += ["prior.warmup_epochs=0", "prior.queue_size=10"]
        if experiment in ("rs", "rs_plus", "ncl"):
            settings.append("rotation_epochs=1")
        settings += overrides
        if accelerator == "cuda":
            settings += on_gpu
        monitor = Monitor()
        with tempfile.TemporaryDirectory() as scratch:
            plan = embed_data(plan_run(compose([*settings, f"cache_dir={scratch}"])))
            Training(plan, RunFolder(Path(scratch)), monitor).run()
        return np.array([row[f"loss/{row['stage']}"] for row in monitor.rows])

    return check


def embedding(accelerator: str, options: argparse.Namespace) -> np.ndarray:
    count = 8 if options.small else 128
    images = np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        return embed(
            images,
            model=options.model,
            side=16 if options.small else "auto",
            accelerator=accelerator,
            precision="float32",
            cache_dir=scratch,
        )


def neighbours(accelerator: str, options: argparse.Namespace) -> np.ndarray:
    count = 200 if options.small else 20_000
    points = centered(np.random.default_rng(0).normal(size=(count, 384)).astype(np.float32))
    with searching_on(str(choose_device(accelerator))):
        return search(points, 10)[1]


CHECKS: dict[str, Check] = {
    "Training uno_byop": training("uno_byop"),
    "Embedding": embedding,
    "Neighbour search": neighbours,
}
MORE_EXPERIMENTS = ("comex_byop", "rs", "rs_plus", "ncl", "adaptive")
MORE_CHECKS: dict[str, Check] = {
    **{f"Training {each}": training(each) for each in MORE_EXPERIMENTS},
    "Compiled, with accumulated gradients": training(
        "uno_byop", "+trainer.accumulate_grad_batches=2", on_gpu=["compile=true"]
    ),
}


def compare(check: Check, options: argparse.Namespace) -> tuple[float, float, float]:
    """Return the largest relative difference, and the seconds on the CPU and on the GPU."""
    results = []
    times = []
    for accelerator in ("cpu", "cuda"):
        start = measure.now()
        results.append(check(accelerator, options).astype(float))
        times.append(measure.now() - start)
    difference = np.abs(results[0] - results[1]).max() / np.abs(results[0]).max()
    return float(difference), times[0], times[1]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--small", action="store_true", help="tiny inputs, and no benchmark")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        parser.exit(2, "PyTorch sees no NVIDIA GPU here.\n")
    hush_lightning()
    print(f"{describe(choose_device('cuda'))}, torch {torch.__version__}\n")

    checks = CHECKS if options.small else CHECKS | MORE_CHECKS
    rows = []
    for name, check in checks.items():
        try:
            difference, *times = compare(check, options)
        except InputError as error:
            print(f"{name}: {error}")
            rows.append([name, "FAILED"])
        else:
            rows.append([name, "ok" if difference <= TOLERANCE else "FAILED", difference, *times])
    headers = ["Check", "Result", "Difference", "CPU, s", "GPU, s"]
    print(tabulate(rows, headers, "github", floatfmt=".2g"))
    if not options.small:
        step.compare("paper", overrides=[], steps=20)
    return int(any(row[1] != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
