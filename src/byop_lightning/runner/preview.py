"""`dry_run=true`: what a run would read, and about how long it would take."""

import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import tabulate

from byop_lightning.config.settings import is_frozen, trains_nothing
from byop_lightning.io.images.decoding import header_fault
from byop_lightning.io.listing import Listing
from byop_lightning.runner.discovery import open_previous
from byop_lightning.runner.job import Job
from byop_lightning.runner.own_data import list_data, load_encoder
from byop_lightning.utils.logs import hush_lightning
from byop_lightning.utils.text import in_words

if TYPE_CHECKING:
    from byop_lightning.embedding.encoders import FeatureEncoder

log = logging.getLogger(__name__)
MAX_OPENED = 20_000
MAX_NAMED = 20
SECONDS_PER_ROW = 5e-4
MIN_SECONDS = 5
"""The time of a run on ready features, on two cores. docs/speed.md has the measurements."""


def preview(job: Job) -> None:
    """List the job's data and check its settings, and write nothing to its folder."""
    seconds = _preview_discovery(job) if trains_nothing(job.config) else _preview_training(job)
    times = ", and ".join(f"{in_words(each)} for {name}" for name, each in seconds.items())
    log.info("Estimated time on this machine: %s.", times)
    for key in job.ignored:
        log.warning("%s has no effect on this run.", key)
    log.info("This was a dry run. Without dry_run, it goes to %s", job.folder.path)


def _preview_discovery(job: Job) -> dict[str, float]:
    if job.config["previous"]:
        open_previous(job)
    listing = list_data(job)
    _tell_contents(listing)
    seconds = {}
    if listing.features is None:
        seconds["embedding"] = _embedding_seconds(load_encoder(job.config), listing.images)
    seconds["finding the classes"] = MIN_SECONDS + SECONDS_PER_ROW * len(listing)
    return seconds


def _preview_training(job: Job) -> dict[str, float]:
    from byop_lightning.embedding.encoders import FeatureEncoder
    from byop_lightning.runner.plan import training_seconds
    from byop_lightning.runner.preparation import plan_run

    hush_lightning()
    plan = plan_run(job.config, job.images)
    catalog = plan.data.listing
    listing = catalog.as_listing()
    _tell_contents(listing)
    images = [*listing.images, *(catalog.test.images if catalog.test else [])]
    seconds = {}
    if isinstance(plan.data.encoder, FeatureEncoder):
        seconds["embedding"] = _embedding_seconds(plan.data.encoder, images)
    if is_frozen(plan.config):
        seconds["finding the classes"] = MIN_SECONDS + SECONDS_PER_ROW * len(images)
    else:
        seconds["training"] = training_seconds(plan)
    return seconds


def _tell_contents(listing: Listing) -> None:
    sizes = Counter(listing.labels)
    names = listing.class_names
    if names:
        rows = [(name, f"{sizes[name]:,}") for name in names]
        table = tabulate(
            rows, ["Class", "Images"], colalign=("left", "right"), disable_numparse=True
        )
        log.info("\n%s\n", table)
    num_labeled = int(listing.is_labeled.sum())
    log.info(
        "%s labelled images in %d classes, and %s unlabelled images.",
        f"{num_labeled:,}",
        len(names),
        f"{len(listing) - num_labeled:,}",
    )
    _tell_unreadable([image for image in listing.images if isinstance(image, Path)])


def _embedding_seconds(encoder: "FeatureEncoder", images: list) -> float:
    from byop_lightning.embedding.trials import likely_encoder

    seconds, cached_share = likely_encoder(encoder, images).seconds_for(images)
    log.info(
        "The model sees %d pixels a side. About %.0f%% of the images are in the cache.",
        encoder.backbone.side,
        100 * cached_share,
    )
    return seconds


def _tell_unreadable(files: list[Path]) -> None:
    opened = files[:: 1 + (len(files) - 1) // MAX_OPENED] if files else []
    checked = zip(opened, map(header_fault, opened), strict=True)
    faults = [(file, fault) for file, fault in checked if fault]
    for file, fault in faults[:MAX_NAMED]:
        log.warning("Would skip %s: %s", file, fault)
    if opened:
        log.info(
            "Opened %s of the %s files, and %d cannot be read. Damage further in shows only later.",
            f"{len(opened):,}",
            f"{len(files):,}",
            len(faults),
        )
