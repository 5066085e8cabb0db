"""`dry_run=true`: what a run would read, and about how long it would take."""

import logging
import time
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from byop_lightning.config.settings import is_frozen
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.io.images.decoding import header_fault
from byop_lightning.runner.job import Job
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.preparation import plan_run
from byop_lightning.training.data.module import Catalog
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.logs import quiet_lightning

log = logging.getLogger(__name__)
MOST_OPENED = 20_000
MOST_NAMED = 20
SECONDS_PER_ROW = 5e-4
SECONDS_AT_LEAST = 5
"""Of a run on ready features, on two cores. docs/speed.md has the measurements."""


def preview(job: Job) -> None:
    """List the job's data and check its settings, and write nothing to its folder."""
    quiet_lightning()
    plan = plan_run(job.config, job.images)
    catalog = plan.data.listing
    _tell_classes(catalog)
    _tell_unreadable(
        [x for x in (*catalog.labeled.images, *catalog.unlabeled.images) if isinstance(x, Path)]
    )
    _tell_time(plan, catalog)
    for key in job.ignored:
        log.warning("%s has no effect on this run.", key)
    log.info("This was a dry run. Without dry_run, it goes to %s", job.folder.path)


def _tell_classes(catalog: Catalog) -> None:
    sizes = np.bincount(catalog.labeled.classes, minlength=len(catalog.base_names))
    if catalog.base_names:
        rows = zip(catalog.base_names, (f"{size:,}" for size in sizes), strict=True)
        table = tabulate(
            rows, ["Class", "Images"], colalign=("left", "right"), disable_numparse=True
        )
        log.info("\n%s\n", table)
    counts = f"{sizes.sum():,}", len(sizes), f"{len(catalog.unlabeled.ids):,}"
    log.info("%s labelled images in %d classes, and %s unlabelled images.", *counts)


def _tell_unreadable(files: list[Path]) -> None:
    opened = files[:: 1 + (len(files) - 1) // MOST_OPENED] if files else []
    faults = [(file, fault) for file in opened if (fault := header_fault(file))]
    for file, fault in faults[:MOST_NAMED]:
        log.warning("Would skip %s: %s", file, fault)
    if opened:
        log.info(
            "Opened %s of the %s files, and %d cannot be read. Damage further in shows only later.",
            f"{len(opened):,}",
            f"{len(files):,}",
            len(faults),
        )


def _tell_time(plan: Plan, catalog: Catalog) -> None:
    parts = [each for each in (catalog.labeled, catalog.unlabeled, catalog.test) if each]
    images = [image for part in parts for image in part.images]
    seconds = {}
    encoder = plan.data.encoder
    if isinstance(encoder, FeatureEncoder):
        seconds["embedding"], cached = encoder.seconds_for(images)
        log.info(
            "The model sees %d pixels a side. About %.0f%% of the images are in the cache.",
            encoder.backbone.side,
            100 * cached,
        )
    if is_frozen(plan.config):
        seconds["finding the classes"] = SECONDS_AT_LEAST + SECONDS_PER_ROW * len(images)
    else:
        seconds["training"] = _training_seconds(plan, catalog)
    times = ", and ".join(f"{_in_words(each)} for {name}" for name, each in seconds.items())
    log.info("Estimated time on %s: %s.", describe(plan.device), times)


def _training_seconds(plan: Plan, catalog: Catalog) -> float:
    """Time the backbone on one batch of noise, and count the views that it will see."""
    backbone = plan.backbone().to(plan.device)
    side = plan.data.side
    batch = torch.rand(16, plan.data.channels, side, side, device=plan.device)
    for _ in range(2):  # The first pass sets things up.
        began = time.perf_counter()
        with torch.autocast(plan.device.type, torch.bfloat16, plan.precision == "bfloat16"):
            total = backbone(batch).sum()
        total.backward()
        total.item()
    each = (time.perf_counter() - began) / len(batch)
    views = 0
    for stage in (plan.config["stages"][name] for name in plan.schedule):
        is_brief = stage["batching"].get("labeled_only")
        size = len(catalog.labeled.ids) if is_brief else plan.facts["num_images"]
        views += stage["epochs"] * stage["num_views"] * size
    return each * views


def _in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{max(2, seconds):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
