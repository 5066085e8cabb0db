"""How long training will take, judged before its first step."""

import logging
import time

import numpy as np
import torch

from byop_lightning.config.instantiating import construct
from byop_lightning.config.settings import is_frozen
from byop_lightning.runner.plan import Plan
from byop_lightning.training.data.batches import Batching, TrainBatches
from byop_lightning.training.data.views import ImageViews, Views
from byop_lightning.utils.ranks import rank, world_size
from byop_lightning.utils.text import in_words

log = logging.getLogger(__name__)
_TRIAL_IMAGES = 16


def tell_of_slow_recipe(plan: Plan) -> None:
    """Say how long the paper's recipe takes, if it is started on a CPU."""
    is_slow = plan.device.type == "cpu" and plan.config["choices"]["recipe"] == "paper"
    if is_slow and rank() == 0 and not is_frozen(plan.config):
        log.info(
            "On this CPU, the paper's recipe will take about %s. recipe=laptop is made for a CPU.",
            in_words(training_seconds(plan) / world_size()),
        )


def training_seconds(plan: Plan) -> float:
    """Time the backbone on a little noise, and count the views that it has yet to see."""
    sides = {stage: view_side(plan, stage) for stage in plan.schedule}
    speeds = {side: seconds_per_view(plan, side) for side in set(sides.values())}
    return sum(
        _epochs_left(plan, stage) * _views_per_epoch(plan, stage) * speeds[side]
        for stage, side in sides.items()
    )


def view_side(plan: Plan, stage: str) -> int:
    return construct(ImageViews, **plan.view_settings(stage)).view_side(plan.data.side)


def seconds_per_view(plan: Plan, side: int) -> float:
    backbone = plan.backbone().to(plan.device)
    batch = torch.rand(_TRIAL_IMAGES, plan.data.channels, side, side, device=plan.device)
    for _ in range(2):  # The first pass sets things up.
        began = time.perf_counter()
        with torch.autocast(plan.device.type, torch.bfloat16, plan.precision == "bfloat16"):
            total = backbone(batch).sum()
        total.backward()
        total.item()
    return (time.perf_counter() - began) / _TRIAL_IMAGES


def _epochs_left(plan: Plan, stage: str) -> int:
    epochs = plan.config["stages"][stage]["epochs"]
    if not plan.record:
        return epochs
    if stage == plan.record["stage"]:
        return max(0, epochs - plan.record["epochs_done"])
    is_done = plan.schedule.index(stage) < plan.schedule.index(plan.record["stage"])
    return 0 if is_done else epochs


def _views_per_epoch(plan: Plan, stage: str) -> int:
    """Count them from the listing alone, since a dry run decodes no image."""
    settings = plan.config["stages"][stage]
    labels = np.full(plan.facts["num_images"], -1)
    labels[: len(plan.data.listing.labeled.ids)] = 0
    batching = construct(Batching, Views(), **settings["batching"])
    batches = TrainBatches(torch.empty(0), labels, batching, epoch=lambda: 0)
    return len(batches) * batches.batch_size * settings["num_views"]
