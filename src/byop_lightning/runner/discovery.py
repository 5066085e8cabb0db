"""Discovery on a user's own data: read, embed, fit and save, or add to a copy of an earlier run."""

import logging
from dataclasses import replace

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery, fitted_rows
from byop_lightning.clustering.fit_result import FitResult, tell_count, weakness_warning
from byop_lightning.config.composing import DEFAULT_MODEL
from byop_lightning.config.settings import Config, is_given_features, without
from byop_lightning.embedding.extraction import AUTO, INT8, Extraction
from byop_lightning.project.batches.adding import add_listing
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.batches.first import FoundImages, create_store, start_of
from byop_lightning.project.project import Project, workspace_of
from byop_lightning.project.store.database import set_fact
from byop_lightning.project.store.settings import Model, Notes, Settings
from byop_lightning.project.store.store import Store, describe
from byop_lightning.project.workspace import Workspace
from byop_lightning.runner.causes import failure_warning
from byop_lightning.runner.finishing import (
    check_folder,
    finish_reviewed,
    finish_untrained,
    main_settings,
)
from byop_lightning.runner.job import Job
from byop_lightning.runner.own_data import Embedded, embed_listing, list_data, read_listing
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.machine import processor_name, return_freed_memory
from byop_lightning.utils.ranks import from_first_rank

log = logging.getLogger(__name__)


def run_discovery(job: Job) -> None:
    """Run `job` on each of its ranks. All ranks embed, and the first does the rest."""
    if from_first_rank(lambda: job.folder.holds_review and not job.replaces_run):
        from_first_rank(lambda: finish_reviewed(job, scores={}))
    elif job.config["previous"]:
        from_first_rank(lambda: run_next_batch(job))
    else:
        listing = read_listing(job)
        embedded = embed_listing(listing, job.config)
        return_freed_memory()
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
        warning=failure_warning(job.config, cluster_sizes) or weakness_warning(model),
        skipped=listing.skipped,
        passed_over=listing.passed_over.sentences(),
    )
    settings = Settings.of_config(job.config, model=embedded.model, pixel_ranges=embedded.ranges)
    run = job.folder.path
    store = create_store(run, start_of(run, found, fit), settings, notes)
    workspace = Workspace(job.folder, store, is_held=True, pixels=listing.images)
    finish_untrained(job, workspace, embedded.hardware, embedded.precision)


def open_previous(job: Job) -> Workspace:
    path = job.config["previous"]
    try:
        return workspace_of(Project.open(path, trust=job.trusted_packages))
    except InputError as error:
        raise InputError(f"Cannot use previous={path}. {error}") from error


def run_next_batch(job: Job) -> None:
    """Add the job's images to a copy of the earlier project, which is left as it is."""
    config = job.config
    earlier = open_previous(job)
    listing = list_data(job, earlier.settings)
    check_folder(job, listing.images)

    # A benchmark's pixels are found through its own config, which the copy does not have.
    settings = replace(
        earlier.store.settings,
        open_pool=config["open_pool"],
        granularity=config["granularity"],
        accelerator=config["accelerator"],
        cache_dir=config["cache_dir"],
        is_benchmark=False,
    )
    model_name = _model_name(config, settings.model) if listing.features is None else None
    notes = earlier.store.notes
    notes.settings = main_settings(config, processor_name(), settings.precision)
    if settings.model:
        notes.settings["model"] = model_name or settings.model.name
    store = Store(earlier.store.database.copied_to(job.folder.path))
    folders = [str(folder) for folder in earlier.store.folders]
    store.commit([*describe(settings, notes), set_fact("folders", folders)])
    workspace = Workspace(job.folder, store, is_held=True)
    embedder = Embedder(
        earlier.folder,
        workspace.settings,
        features=earlier.labels.state.features,
        model=model_name,
        accelerator=config["accelerator"],
        cache_dir=config["cache_dir"],
        trust=job.trusted_packages,
    )
    _check_extraction(config, embedder.extraction)
    add_listing(workspace, listing, embedder, config["data"], renames=True)
    workspace.current_labels()
    finish_untrained(
        job, workspace, processor_name(), settings.precision, earlier.folder.checkpoint
    )


def _model_name(config: Config, model: Model | None) -> str | None:
    """Return the model that the command names, or None if it leaves that to the earlier run."""
    chosen = config["model"]
    if model is None or without(chosen, ["features", "merging"]) == DEFAULT_MODEL:
        return None
    side = model.framing[0]
    require(
        chosen["side"] in ("auto", side),
        f"The earlier run saw {side} pixels a side, and so must this one. Leave model.side out.",
    )
    require(
        model.crop or not chosen["crop"],
        "The earlier run did not crop its images, and nor can this one. Leave model.crop out.",
    )
    return None if chosen["name"] == DEFAULT_MODEL["name"] else chosen["name"]


def _check_extraction(config: Config, earlier: Extraction) -> None:
    """Refuse settings that would give the new images other features than the earlier ones have."""
    if is_given_features(config):
        return
    for key, kept in [("features", earlier.features), ("merging", earlier.merging)]:
        require(
            config["model"][key] in (AUTO, kept),
            f"The earlier run has model.{key}={kept}, and so must this one. Leave model.{key} out.",
        )
    require(
        config["precision"] in (AUTO, INT8) if earlier.is_int8 else config["precision"] != INT8,
        f"The earlier run embedded in {'8 bits' if earlier.is_int8 else 'float'}, and so must this "
        "one. Leave precision out.",
    )
