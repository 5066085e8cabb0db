"""Reading and embedding a user's own data for a run that trains nothing."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from byop_lightning.config.instantiating import construct
from byop_lightning.config.settings import OWN_DATA, Config, without
from byop_lightning.io.images.viewing import PixelRanges
from byop_lightning.io.listing import Listing
from byop_lightning.io.sources import read_source
from byop_lightning.project.batches.embedder import describe_model
from byop_lightning.project.batches.first import keys_of
from byop_lightning.project.store.settings import Model, Settings
from byop_lightning.runner.finishing import check_folder
from byop_lightning.runner.job import (
    Job,
    check_images_exist,
    check_num_novel,
    outline_of,
    require_alike,
)
from byop_lightning.runner.logs import make_loggers
from byop_lightning.utils.errors import require
from byop_lightning.utils.machine import processor_name
from byop_lightning.utils.ranks import from_first_rank, on_each_rank
from byop_lightning.utils.storage import cache_root, check_writable, digest

if TYPE_CHECKING:
    from byop_lightning.embedding.encoders import FeatureEncoder
    from byop_lightning.embedding.pretrained import PretrainedBackbone


@dataclass(kw_only=True)
class Embedded:
    """The images that could be read, with their features, and how those were made.

    Attributes:
        keys: A hash of each image's content.
        model: None if the user gave the features.
    """

    listing: Listing
    keys: list[str]
    hardware: str
    precision: str = "float32"
    model: Model | None = None
    ranges: PixelRanges | None = None


def list_data(job: Job, earlier: Settings | None = None) -> Listing:
    """List the job's images, and check its settings against them.

    Args:
        earlier: The settings of the project that they are added to.
    """
    config = job.config
    arguments = {key: x for key, x in config["data"].items() if key not in ("_target_", "side")}
    defaults = {"cache_dir": config["cache_dir"], "needs_pool": not config["previous"]}
    defaults |= earlier.grouping if earlier else {}
    listing = read_source(OWN_DATA[config["data"]["_target_"]], arguments | job.images, defaults)
    require(
        config["num_novel"], "Say how many classes to look for with num_novel=N, or num_novel=auto."
    )
    _check_pool(listing, config)
    if config["export"]:
        pool = listing.take((~listing.is_labeled).nonzero()[0])
        check_images_exist(pool.ids, pool.images)
    make_loggers(config, job.folder.path)
    return listing


def read_listing(job: Job) -> Listing:
    """List the job's images on each of its ranks, which must all see the same."""
    listing = on_each_rank(lambda: list_data(job))
    require_alike(
        lambda: outline_of(job.config, listing.labels, len(listing)),
        "their settings or their lists of images",
    )
    from_first_rank(lambda: check_folder(job, listing.images))
    return listing


def load_encoder(config: Config) -> "FeatureEncoder":
    """Load the pretrained model on each rank."""
    from byop_lightning.embedding.choosing import unsettled
    from byop_lightning.embedding.encoders import FeatureEncoder
    from byop_lightning.utils.hardware import choose_embedding_device, choose_precision

    device = on_each_rank(lambda: choose_embedding_device(config["accelerator"]))
    # Other ranks may be on machines with other processors.
    precision = from_first_rank(lambda: choose_precision(config["precision"], device))
    on_each_rank(lambda: check_writable(cache_root(config["cache_dir"]), "cache_dir"))
    backbone = on_each_rank(lambda: load_backbone(config))
    encoder = FeatureEncoder(
        backbone, config["cache_dir"], config["accelerator"], precision, is_shared=True
    )
    return encoder.extracting(unsettled(config["model"], config["precision"]))


def load_backbone(config: Config) -> "PretrainedBackbone":
    from byop_lightning.embedding.pretrained import PretrainedBackbone

    settings = without(config["model"], ["features", "merging"])
    return construct(PretrainedBackbone, **settings)


def embed_listing(listing: Listing, config: Config) -> Embedded:
    """Give the listing its features, unless it has them. An unreadable image is left out."""
    if listing.features is not None:
        return Embedded(listing=listing, keys=keys_of(listing, known={}), hardware=processor_name())
    from byop_lightning.embedding.choosing import settle
    from byop_lightning.utils.hardware import describe

    encoder = load_encoder(config)
    encoder.measure(listing.images)
    encoder = settle(
        encoder,
        config["model"],
        images=listing.images,
        labels=listing.class_numbers,
        groups=listing.groups,
        may_round=config["precision"] == "auto",
    )
    features, failures = encoder(listing.images)  # type: ignore[arg-type]
    for row in sorted(failures):
        listing.skip(listing.ids[row], failures[row])
    readable = [row for row in range(len(listing)) if row not in failures]
    listing = replace(listing, features=features.numpy()).take(readable)
    _check_pool(listing, config)

    keys = keys_of(listing, known=encoder.keys)
    model = describe_model(encoder)
    require_alike(lambda: digest(keys, model.weights_hash), "their images")
    return Embedded(
        listing=listing,
        keys=keys,
        hardware=describe(encoder.device),
        precision=encoder.precision,
        model=model,
        ranges=encoder.ranges,
    )


def _check_pool(listing: Listing, config: Config) -> None:
    if config["previous"]:
        require(
            config["num_novel"] == "auto", "previous= finds the count itself. Leave num_novel out."
        )
        return
    size = int((~listing.is_labeled).sum())
    require(
        size >= 2,
        f"Discovery needs at least 2 unlabelled images, and {size} could be read. Check the path, "
        "and any files named above.",
    )
    check_num_novel(None if config["num_novel"] == "auto" else config["num_novel"], size)
