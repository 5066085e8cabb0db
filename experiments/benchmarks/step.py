"""A training step beside its floor and beside plain research code, interleaved in one run.

python -m experiments.benchmarks.step [--recipes laptop quick paper] [--steps N] [key=value ...]
"""

import argparse
import copy
import itertools
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tabulate import tabulate

from byop_lightning.config.composing import compose
from byop_lightning.runner.logs import make_loggers
from byop_lightning.runner.plan import Plan, view_side
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.runner.trainers import LOG_EVERY_N_STEPS, make_trainer
from byop_lightning.training.callbacks import Monitor, StageProgress
from byop_lightning.utils.hardware import choose_device, choose_precision, describe
from byop_lightning.utils.logs import hush_lightning
from byop_lightning.utils.machine import keep_freed_memory
from experiments.benchmarks import measure
from experiments.benchmarks.plain import PlainUNO, augment_one_by_one

WARM_UP_STEPS = 2
Work = Callable[[], object]


def make_plan(recipe: str, experiment: str, overrides: list[str], steps: int) -> Plan:
    """CIFAR-10's settings, on random images of its shape."""
    settings = [f"recipe={recipe}", f"experiment={experiment}", "prior.warmup_epochs=0", "epochs=1"]
    config = compose(
        ["data=cifar10", "num_novel=5", "prior.queue_size=6000", *settings, *overrides]
    )
    config["data"] = {"_target_": "byop_lightning.ArrayDataModule", "side": 32}
    # The unlabelled images alone fill the steps, since a recipe may draw few labelled ones.
    count = config["batch_size"] * (steps + WARM_UP_STEPS + 1)
    pixels = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    images = {"unlabeled": pixels, "labeled": pixels, "labels": np.arange(count) % 5}
    return embed_data(plan_run(config, images))


def floor_of(plan: Plan) -> tuple[Work, str]:
    """The bare backbone's forward and backward pass, in the fastest precision and layout."""

    def bare(precision: str, layout: torch.memory_format, rows: int) -> Work:
        stages: Any = plan.backbone().stages.to(plan.device, memory_format=layout)
        batch = torch.randn(rows, 3, side, side, device=plan.device)
        batch = batch.contiguous(memory_format=layout)

        def step() -> None:
            stages.zero_grad()
            with torch.autocast(plan.device.type, torch.bfloat16, precision == "bfloat16"):
                features = torch.nn.functional.adaptive_avg_pool2d(stages(batch), 1)
            features.sum().backward()

        return step

    side = view_side(plan, "discovery")
    rows = 2 * plan.config["batch_size"]
    trial_rows = rows if plan.device.type == "cuda" else min(rows, 256)
    tries = 2 if plan.config["choices"]["recipe"] == "paper" else 15
    layouts = torch.channels_last, torch.contiguous_format
    choices = itertools.product({"float32", choose_precision("auto", plan.device)}, layouts)
    trials = {choice: bare(*choice, trial_rows) for choice in choices}
    # In turns, or a slow spell of the machine would pick the winner. The first round warms up.
    rounds = [[measure.seconds(each) for each in trials.values()] for _ in range(1 + tries)]
    best = list(trials)[np.median(rounds[1:], axis=0).argmin()]
    return bare(*best, rows), f"{best[0]}, {str(best[1]).removeprefix('torch.')}"


def plain_of(plan: Plan) -> Work:
    backbone = plan.backbone()
    heads = plan.config["heads"]
    shape = backbone.feature_dim, heads["hidden_dim"], heads["projection_dim"]
    model = PlainUNO(copy.deepcopy(backbone.stages), *shape).to(plan.device)
    size = plan.config["batch_size"]
    images = plan.data.inputs[:size].cpu()
    labels = torch.arange(size) % 10 - 5
    return lambda: model.step(images, labels, side=view_side(plan, "discovery"))


class Stopwatch(Callback):
    """Times the Trainer's steps part by part, and runs each rival once between any two."""

    def __init__(self, rivals: dict[str, Work]) -> None:
        self.rivals = rivals
        self.times = defaultdict(list)
        self.parts = defaultdict(list)
        self.peaks: dict[str, float] = {}
        self._step_began = self._part_began = measure.now()

    def lap(self, part: str) -> None:
        now = measure.now()
        self.parts[part].append(now - self._part_began)
        self._part_began = now

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        def after_backbone(_: Any, __: Any, features: torch.Tensor) -> None:
            if not features.requires_grad:  # Batch norm is recalibrated after the last step.
                return
            self.lap("backbone, forward")
            features.register_hook(lambda _: self.lap("heads and loss, backward"))

        if not module._compile:  # A hook would break the compiled graph.
            module.objective.backbone.register_forward_hook(after_backbone)
            module.objective.labeler.register_forward_pre_hook(
                lambda *_: self.lap("heads, forward")
            )

    def on_train_batch_start(self, *_: Any) -> None:
        self.lap("batch and augmentation")

    def on_before_backward(self, *_: Any) -> None:
        self.lap("Sinkhorn and loss")

    def on_before_optimizer_step(self, *_: Any) -> None:
        self.lap("backbone, backward")

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self.lap("optimiser, prior and logging")
        self.times["ours"].append(measure.now() - self._step_began)
        self.peaks["ours"] = measure.take_peak_gigabytes()
        for name, work in self.rivals.items():
            self.times[name].append(measure.seconds(work))
            self.peaks[name] = measure.take_peak_gigabytes()
        self._step_began = self._part_began = measure.now()


def compare(recipe: str, overrides: list[str], steps: int) -> None:
    rows = []
    parts = defaultdict(list)
    floor, form = floor_of(make_plan(recipe, "uno_byop", overrides, steps))
    for experiment in ("uno_byop", "comex_byop"):
        plan = make_plan(recipe, experiment, overrides, steps)
        watch = Stopwatch({"floor": floor} | ({} if rows else {"plain": plain_of(plan)}))
        plan.data.batching = plan.batching("discovery")
        callbacks: Any = [plan.prior(), Monitor(), StageProgress(experiment), watch]
        limits = {"limit_train_batches": WARM_UP_STEPS + steps, "limit_val_batches": 0}
        with tempfile.TemporaryDirectory() as scratch:
            loggers = make_loggers(plan.config, Path(scratch))
            limits["log_every_n_steps"] = min(LOG_EVERY_N_STEPS, steps)
            trainer = make_trainer(plan, "discovery", callbacks, logger=loggers, **limits)
            trainer.fit(plan.module("discovery"), datamodule=plan.data)
        times = {name: each[WARM_UP_STEPS:] for name, each in watch.times.items()}
        names = {"ours": f"{experiment} ({plan.precision})", "floor": f"floor ({form})"}
        for name, each in times.items():
            ratios = [measure.median_ratio(each, times[other]) for other in ("floor", "ours")]
            rows.append(
                [names.get(name, name), measure.median_and_range(each), *ratios, watch.peaks[name]]
            )
        for part, each in watch.parts.items():
            parts[part].append(1000 * statistics.median(each[WARM_UP_STEPS:]))
    print(f"\nrecipe={recipe}, batch {plan.config['batch_size']}, {steps} steps each\n")
    headers = ["Step", "Median ms (range)", "/ floor", "/ ours", "Peak GB"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"), end="\n\n")
    breakdown = [[part, *each] for part, each in parts.items()]
    print(
        tabulate(breakdown, ["Part, median ms", "uno_byop", "comex_byop"], "github", floatfmt=".1f")
    )


def compare_augmentation(overrides: list[str]) -> None:
    plan = make_plan("paper", "uno_byop", overrides, steps=1)
    views = plan.batching("discovery").views
    images = plan.data.inputs[:256]
    on_device = images.to(plan.device)
    random = np.random.default_rng(0)

    def batched() -> None:
        views(on_device, np.arange(256), random.random((2, 256, views.noise_width), np.float32))

    pairs = [
        (measure.seconds(batched), measure.seconds(lambda: augment_one_by_one(images)))
        for _ in range(9)
    ]
    ours, theirs = zip(*pairs[2:], strict=True)
    print(
        f"\nTwo views of 256 images: batched {measure.median_and_range(ours)} ms, image by image "
        f"{measure.median_and_range(theirs)} ms, ratio {measure.median_ratio(theirs, ours):.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=["laptop", "quick", "paper"])
    parser.add_argument("--steps", type=int, help="by default 30, or 8 for paper on a CPU")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    device = choose_device()
    hush_lightning()
    keep_freed_memory()
    print(f"{describe(device)}, torch {torch.__version__}")
    compare_augmentation(arguments.overrides)
    for recipe in arguments.recipes:
        steps = arguments.steps or (8 if recipe == "paper" and device.type == "cpu" else 30)
        compare(recipe, arguments.overrides, steps)


if __name__ == "__main__":
    main()
