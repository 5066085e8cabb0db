"""The two steps before training: plan the run, which is quick, and then embed its images."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import LearningRateMonitor

from byop_lightning.byop.prior import find_labeler
from byop_lightning.config.settings import (
    Config,
    is_adaptive,
    is_benchmark,
    is_frozen,
)
from byop_lightning.embedding.choosing import settle, unsettled
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import INT8, Extraction
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.io.images.viewing import Framing
from byop_lightning.migrations.checkpoints import has_same_data, uses_own_filter
from byop_lightning.runner.given_weights import given_weights
from byop_lightning.runner.job import (
    check_images_exist,
    check_num_novel,
    outline_of,
    require_alike,
)
from byop_lightning.runner.logs import make_loggers
from byop_lightning.runner.own_data import load_backbone
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.trainers import make_trainer
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.methods.labelers import PartitionLabeler
from byop_lightning.training.priors import KMeansPriorCallback, OraclePriorCallback
from byop_lightning.training.trained import make_data
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import (
    choose_device,
    choose_embedding_device,
    choose_precision,
    hiding_gpus,
)
from byop_lightning.utils.ranks import from_first_rank, on_each_rank, world_size
from byop_lightning.utils.storage import cache_root, check_writable


def plan_run(
    config: Config, images: dict[str, Any] | None = None, checkpoint: Path | None = None
) -> Plan:
    """List the data and try every setting, before any long work.

    Args:
        images: More arguments for the data module.
        checkpoint: Where an earlier attempt at this run would have left off.
    """
    device = choose_device(config["accelerator"])
    require(
        not (config["standalone"] and is_adaptive(config)),
        "experiment=adaptive is ClassDiscovery, so it cannot run without it. Leave standalone out.",
    )
    require(
        config["batch_size"] % world_size() == 0,
        f"batch_size is the total over {world_size()} ranks, so it must be a multiple of it.",
    )
    # Other ranks may be on other machines, which lack the files and have other processors.
    precision = from_first_rank(lambda: choose_precision(config["precision"], device))
    record = from_first_rank(lambda: _record_in(checkpoint))
    data = on_each_rank(lambda: list_data(config, images or {}, device, precision, record))
    require_alike(
        lambda: outline_of(config, data.listing.labeled.classes, len(data.listing.unlabeled.ids)),
        "their settings or their lists of images",
    )

    # Stand-ins for what only the embedded images can tell.
    catalog = data.listing
    count = _wanted_count(config, data)
    facts = {
        "mean": [0.0] * data.input_width,
        "std": [1.0] * data.input_width,
        "side": data.side,
        "num_base": len(catalog.base_names),
        "num_novel": count or 2,
        "num_images": len(catalog.labeled.ids) + len(catalog.unlabeled.ids),
    }
    plan = Plan(config, data, device, precision, facts, record)
    if config["pretrained"] and not record:
        path = Path(config["pretrained"])
        plan.weights = from_first_rank(lambda: given_weights(path, plan.backbone()))
    _try_stages(plan)
    return plan


def embed_data(plan: Plan) -> Plan:
    """Turn the images into features, or into pixels of one size, and complete the plan."""
    data = plan.data
    count = _wanted_count(plan.config, plan.data)
    if isinstance(data.encoder, FeatureEncoder) and plan.record is None:
        data.measure_pixels()
        listing = data.listing.as_listing()
        data.encoder = settle(
            data.encoder,
            plan.config["model"],
            images=listing.images,
            labels=listing.class_numbers,
            groups=[data.groups_by_id.get(name, "") for name in listing.ids],
            may_round=plan.config["precision"] == "auto" and not is_benchmark(plan.config),
        )
    data.setup()
    check_num_novel(count, len(data.truth))
    plan.facts |= {
        "mean": data.mean,
        "std": data.std,
        "num_base": data.num_base,
        "num_novel": count,
        "num_images": len(data.labels),
    }
    prior = plan.prior()
    if isinstance(prior, OraclePriorCallback):
        prior.check(data, count)
    plan.identity = require_alike(data.identity, "their images")
    require(
        plan.record is None
        or has_same_data(plan.record, plan.identity, lambda: data.identity(by_size=True)),
        "The images or the model have changed since this run was saved. Restore them, or "
        "start afresh with overwrite=true.",
    )
    return plan


def list_data(
    config: Config,
    images: dict[str, Any],
    device: torch.device,
    precision: str,
    record: dict[str, Any] | None,
) -> DiscoveryDataModule:
    """List the images, and load the frozen model if there is one."""
    require(not config["previous"], "previous= is for your own images, not for benchmarks.")
    data = make_data(config, **images)
    require(
        isinstance(data, DiscoveryDataModule),
        "data._target_ must be one of our data modules, or a subclass of "
        "byop_lightning.LongTailDataModule.",
    )
    require(
        is_frozen(config) or not data.has_features,
        "Features have no pixels to train a backbone on. Use recipe=frozen.",
    )
    require(
        config["precision"] != INT8 or is_frozen(config),
        "precision=int8 is for a frozen model, and this run trains its backbone. Leave it out.",
    )
    if record and record["pixel_ranges"] is None:
        data.shares_pixel_range = False
    if not (record and "result" in record):
        check_num_novel(_wanted_count(config, data), len(data.listing.unlabeled.ids))
    if config["export"]:
        check_images_exist(data.listing.unlabeled.ids, data.listing.unlabeled.images)
    if is_frozen(config) and not data.has_features:
        check_writable(cache_root(config["cache_dir"]), "cache_dir")
        if choose_embedding_device(config["accelerator"]) != device:
            precision = config["precision"]  # An Apple GPU embeds, and resolves `auto` for itself.
        model = load_backbone(config)
        if record and not uses_own_filter(record):
            model.framing = Framing(model.side)
        encoder = FeatureEncoder(
            model, config["cache_dir"], config["accelerator"], precision, is_shared=True
        )
        asked = unsettled(config["model"], config["precision"])
        extraction = Extraction(**record["extraction"]) if record else asked
        require(
            extraction.is_int8 or not asked.is_int8,
            "This run's features were made in float, and it keeps that pass. Leave precision out.",
        )
        data.encoder = encoder.extracting(extraction)
    return data


def _wanted_count(config: Config, data: DiscoveryDataModule) -> int | None:
    """The number of novel classes, or None if it is to be estimated."""
    # Only a benchmark gives the count away. A user's truth is for scoring alone.
    count = config["num_novel"] or (data.listing.test and len(data.listing.novel_names))
    require(count, "Say how many classes to look for with num_novel=N, or num_novel=auto.")
    return count if isinstance(count, int) else None


def _try_stages(plan: Plan) -> None:
    for stage in plan.schedule:
        plan.batching(stage)
        module = plan.module(stage)
        _try_trainer(plan, stage)
    if plan.weights:
        module.objective.inherit(plan.weights)
    prior = plan.prior()
    if prior is not None:
        find_labeler(module)
    require(
        isinstance(prior, KMeansPriorCallback)
        or not any(isinstance(each, PartitionLabeler) for each in module.modules()),
        "labeler=partition needs prior=graph or prior=kmeans, which find its clusters.",
    )
    make_loggers(plan.config, Path())


def _try_trainer(plan: Plan, stage: str) -> None:
    with hiding_gpus(plan.device):
        trainer = make_trainer(plan, stage, [])
    needs_logger = any(isinstance(each, LearningRateMonitor) for each in trainer.callbacks)  # type: ignore[attr-defined]
    require(
        plan.config["logger"] or not needs_logger,
        "LearningRateMonitor needs a logger. Add logger=csv.",
    )


def _record_in(checkpoint: Path | None) -> dict[str, Any] | None:
    return read_checkpoint(checkpoint)[RECORD] if checkpoint and checkpoint.exists() else None
