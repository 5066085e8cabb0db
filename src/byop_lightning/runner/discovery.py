"""Discovery on a user's own data: read, embed, fit, save. Nothing trains."""

import logging

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery, fitted_rows
from byop_lightning.clustering.fit_result import FitResult, tell_count, weakness_warning
from byop_lightning.config.settings import Config
from byop_lightning.project.batches.first import FoundImages, create_store, start_of
from byop_lightning.project.store.settings import Notes, Settings
from byop_lightning.project.workspace import Workspace
from byop_lightning.runner.collapse import collapse_warning
from byop_lightning.runner.finishing import finish_reviewed, finish_untrained, main_settings
from byop_lightning.runner.job import Job
from byop_lightning.runner.own_data import Embedded, embed_listing, read_listing
from byop_lightning.runner.previous import run_next_batch
from byop_lightning.utils.ranks import from_first_rank

log = logging.getLogger(__name__)


def run_discovery(job: Job) -> None:
    """Run `job` on each of its ranks. They share the embedding, and the first does the rest."""
    if from_first_rank(lambda: job.folder.holds_review and not job.replaces_run):
        from_first_rank(lambda: finish_reviewed(job, scores={}))
    elif job.config["previous"]:
        from_first_rank(lambda: run_next_batch(job))
    else:
        listing = read_listing(job)
        embedded = embed_listing(listing, job.config)
        from_first_rank(lambda: _save(job, embedded, _fit(embedded, job.config)))


def _fit(embedded: Embedded, config: Config) -> ClassDiscovery:
    log.info("Looking for the classes.")
    listing = embedded.listing
    given = listing.class_numbers
    model = ClassDiscovery(
        config["num_novel"],
        open_pool=config["open_pool"],
        granularity=config["granularity"],
        accelerator=config["accelerator"],
    )
    model.fit(listing.features, given, listing.groups if any(listing.groups) else None)
    tell_count(model, num_unlabeled=int((given < 0).sum()))
    return model


def _save(job: Job, embedded: Embedded, model: ClassDiscovery) -> None:
    listing = embedded.listing
    fit = FitResult.of(model, is_final=True, has_fixed_features=True)
    found = FoundImages(
        listing=listing,
        keys=embedded.keys,
        class_names=listing.class_names,
        choices=fit.closest_labels,
        confidence=fit.confidence,
        read_features=lambda: fitted_rows(model).index.features,
    )
    cluster_sizes = np.bincount(fit.closest_labels)[len(model.classes_) :]
    notes = Notes(
        settings=main_settings(job.config, embedded.hardware, embedded.precision),
        count=model.count_._asdict() if model.count_ else None,
        warning=collapse_warning(cluster_sizes, job.config) or weakness_warning(model),
        skipped=listing.skipped,
        passed_over=listing.passed_over.sentences(),
    )
    settings = Settings.of_config(job.config, model=embedded.model, pixel_ranges=embedded.ranges)
    run = job.folder.path
    store = create_store(run, start_of(run, found, fit), settings, notes)
    workspace = Workspace(job.folder, store, is_held=True, pixels=listing.images)
    finish_untrained(job, workspace, embedded.hardware, embedded.precision)
