"""All the parts of a run, built from its config and checked before any long work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor

from byop_lightning.config.build import build, construct
from byop_lightning.config.overrides import PATH_KEYS
from byop_lightning.config.settings import Config, is_frozen, settings_of, without
from byop_lightning.data.batches import Batching
from byop_lightning.data.module import DiscoveryDataModule
from byop_lightning.data.views import ImageViews, NeighborViews
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.functional.gathering import from_all_ranks, from_first_rank, world_size
from byop_lightning.methods.base import Objective
from byop_lightning.methods.labelers import PartitionLabeler
from byop_lightning.networks.backbones import Backbone
from byop_lightning.training.checkpoints import RECORD, objective_weights, read_checkpoint
from byop_lightning.training.feature_priors import KMeansPriorCallback
from byop_lightning.training.module import DiscoveryModule, PretrainingModule
from byop_lightning.training.optimization import Optimization
from byop_lightning.training.priors import OraclePriorCallback, find_labeler
from byop_lightning.training.runtime import derive_seed
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import choose_device, choose_embedding_device, choose_precision
from byop_lightning.utils.storage import cache_root, check_writable, digest


def build_objective(config: Config, stage: str, facts: dict[str, Any]) -> Objective:
    backbone = build(config["backbone"], **facts)
    return build(config["stages"][stage]["objective"], backbone=backbone, **facts)


class Plan:
    """Loads the data, and builds each stage on request.

    Args:
        images: More arguments for the data module.
        checkpoint: Where an earlier attempt at this run would have left off.

    Attributes:
        facts: What the data determines about the networks. See `build`.
        record: The record in `checkpoint`, if that exists.
        weights: What the first stage starts from, if the user gave it.
    """

    def __init__(self, config: Config, images: dict[str, Any], checkpoint: Path | None) -> None:
        self.config = config
        self.findings: dict[str, Any] = {}
        self.device = choose_device(config["accelerator"])
        require(
            config["batch_size"] % world_size() == 0,
            f"batch_size is the total over {world_size()} ranks, so it must be a multiple of it.",
        )
        # Other ranks may be on other machines, which lack the files and have other processors.
        self.precision = from_first_rank(lambda: choose_precision(config["precision"], self.device))
        self.record = from_first_rank(lambda: _record_in(checkpoint))
        self.weights = None if self.record else from_first_rank(self._given_weights)
        _require_alike(lambda: self._open_data(images), "their settings or their lists of images")
        catalog, num_novel = self.data.listing, self._wanted_count()
        encoder = self.data.encoder
        width = self.data.channels
        if isinstance(encoder, FeatureEncoder):
            width = encoder.backbone.feature_dim

        # A trial with stand-ins finds bad settings before the images are decoded or embedded.
        self.facts: dict[str, Any] = {
            "mean": [0.0] * width,
            "std": [1.0] * width,
            "side": self.data.side,
            "num_base": len(catalog.base_names),
            "num_novel": 2 if num_novel == "auto" else num_novel,
            "num_images": len(catalog.labeled.ids) + len(catalog.unlabeled.ids),
        }
        self._try_stages()
        self.data.setup()
        self._check_count(num_novel, len(self.data.truth))
        self.facts |= {
            "mean": self.data.mean,
            "std": self.data.std,
            "num_base": self.data.num_base,
            "num_novel": None if num_novel == "auto" else num_novel,
            "num_images": len(self.data.labels),
        }
        if isinstance(prior := self.prior(), OraclePriorCallback):
            prior.check(self.data, self.facts["num_novel"])
        self.identity = _require_alike(self.data.identity, "their images")
        require(
            self.record is None or self.record["data"] == self.identity,
            "The images or the model have changed since this run was saved. Restore them, or "
            "start afresh with overwrite=true.",
        )

    def _open_data(self, images: dict[str, Any]) -> str:
        """List the images and load any frozen model. Returns a hash that all ranks must share."""
        config = self.config
        self.data: DiscoveryDataModule = build(
            config["data"], cache_dir=config["cache_dir"], **images
        )
        catalog = self.data.listing
        self._check_count(self._wanted_count(), len(catalog.unlabeled.ids))
        if is_frozen(config):
            check_writable(cache_root(config["cache_dir"]), "cache_dir")
            model = construct(PretrainedBackbone, **config["model"])
            self.data.encoder = FeatureEncoder(
                model, config["cache_dir"], config["accelerator"], self._feature_precision(), True
            )
        settings = settings_of(without(config, [*PATH_KEYS, "model.name", "backbone.name"]))
        return digest(settings, catalog.labeled.classes, len(catalog.unlabeled.ids))

    def _feature_precision(self) -> str:
        """That of training, unless an Apple GPU embeds for the CPU."""
        is_apart = choose_embedding_device(self.config["accelerator"]) != self.device
        return self.config["precision"] if is_apart else self.precision

    def _wanted_count(self) -> Any:
        # Only a benchmark gives the count away. A user's truth is for scoring alone.
        catalog = self.data.listing
        count = self.config["num_novel"] or (catalog.test and len(catalog.novel_names))
        require(count, "Say how many classes to look for with num_novel=N, or num_novel=auto.")
        return count

    @property
    def last_stage(self) -> str:
        return self.config["schedule"][-1]

    @property
    def schedule(self) -> list[str]:
        """The stages that have something to do."""
        earlier = [] if self.config["pretrained"] else self.config["schedule"][:-1]
        return [stage for stage in earlier if self._has_work(stage)] + [self.last_stage]

    def _has_work(self, stage: str) -> bool:
        settings = self.config["stages"][stage]
        lacks_images = settings["batching"].get("labeled_only") and self.facts["num_base"] < 2
        return settings["epochs"] > 0 and not lacks_images

    def seed(self, stage: str, purpose: str) -> int:
        return derive_seed(self.config["seed"], stage, purpose)

    def module(self, stage: str) -> PretrainingModule:
        """A stage's module, initialised by the seed alone, whatever ran before it."""
        config = self.config
        torch.manual_seed(self.seed(stage, "weights"))
        objective: Any = build_objective(config, stage, self.facts)
        optimization = construct(Optimization, **config["stages"][stage]["optimization"])
        if stage == self.last_stage:
            return DiscoveryModule(objective, optimization, config["open_pool"], config["compile"])
        return PretrainingModule(objective, optimization, config["compile"])

    def backbone(self, weights: dict[str, Tensor] | None = None) -> Backbone:
        """The backbone as discovery starts with it, from the `weights` of the stage before."""
        torch.manual_seed(self.seed(self.last_stage, "weights"))
        objective = Objective(build(self.config["backbone"], **self.facts))
        objective.inherit({k: v for k, v in (weights or {}).items() if k.startswith("backbone.")})
        return objective.backbone

    def settle(self, findings: dict[str, Any]) -> None:
        """Take on the findings of a `survey`."""
        self.findings = findings
        if "labels" in findings:
            self.data.labels = np.array(findings["labels"])
        if "count" in findings:
            self.facts["num_novel"] = findings["count"]["best"]

    def view_settings(self, stage: str) -> dict[str, Any]:
        settings = self.config["stages"][stage]
        if is_frozen(self.config):
            return self.config["neighbor_views"] | {"num_views": settings["num_views"]}
        augment = self.config["augment"] | settings.get("augment", {})
        return augment | {"num_views": settings["num_views"]}

    def batching(self, stage: str) -> Batching:
        kind = NeighborViews if is_frozen(self.config) else ImageViews
        views = construct(kind, **self.view_settings(stage))
        settings = self.config["stages"][stage]["batching"]
        return construct(Batching, views, seed=self.seed(stage, "batches"), **settings)

    def prior(self) -> Callback | None:
        return build(self.config["prior"], seed=self.seed(self.last_stage, "prior"))

    def _try_stages(self) -> None:
        for stage in self.schedule:
            self.batching(stage)
            module = self.module(stage)
        if self.weights:
            module.objective.inherit(self.weights)
        prior = self.prior()
        if prior is not None:
            find_labeler(module)
        require(
            isinstance(prior, KMeansPriorCallback)
            or not any(isinstance(each, PartitionLabeler) for each in module.modules()),
            "labeler=partition needs prior=graph or prior=kmeans, which find its clusters.",
        )
        require(
            self.facts["num_base"] or not self.config["open_pool"],
            "open_pool=true needs labelled images, which say what is known. Add some.",
        )
        build(self.config["logger"])

    def _given_weights(self) -> dict[str, Tensor] | None:
        if not self.config["pretrained"]:
            return None
        path = Path(self.config["pretrained"])
        path = path / "checkpoints" / "last.ckpt" if path.is_dir() else path
        weights = objective_weights(read_checkpoint(path))
        return {key: weights[key] for key in weights if key.split(".")[0] in Objective.handed_on}

    @staticmethod
    def _check_count(num_novel: int | str, num_images: int) -> None:
        require(
            isinstance(num_novel, str) or num_novel <= num_images,
            f"num_novel={num_novel} is more classes than the {num_images} unlabelled images. "
            "Lower it.",
        )


def _record_in(checkpoint: Path | None) -> dict[str, Any] | None:
    return read_checkpoint(checkpoint)[RECORD] if checkpoint and checkpoint.exists() else None


def _require_alike(compute: Callable[[], str], what: str) -> str:
    """The hash that `compute` gives, which must be the same on all ranks."""
    hashes = from_all_ranks(compute)
    require(
        len(set(hashes)) == 1,
        f"The ranks differ in {what}. Give every machine the same command and the same data.",
    )
    return hashes[0]
