"""A run's plan: its parts, each built from the config, and how long its training will take."""

import logging
import time
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor

from byop_lightning.clustering.fit_result import FitResult
from byop_lightning.config.instantiating import construct, instantiate
from byop_lightning.config.settings import Config, earlier_stages, is_frozen
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.embedding.extraction import Extraction
from byop_lightning.training.callbacks import derive_seed
from byop_lightning.training.data.batches import Batching, TrainBatches
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.data.views import FixedViews, ImageViews, NeighborViews, Views
from byop_lightning.training.methods.base import Objective
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.optimization import Optimization
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.training.trained import build_backbone, build_objective
from byop_lightning.utils.errors import require
from byop_lightning.utils.ranks import rank, world_size
from byop_lightning.utils.text import in_words

log = logging.getLogger(__name__)

_TRIAL_IMAGES = 16


@dataclass
class Plan:
    """A run's config and data, from which each stage is built.

    Attributes:
        facts: What the data determines about the networks. See `instantiate`.
        record: That of the checkpoint, if the run is resumed.
        weights: What the first stage starts from, if the user gave it.
        identity: A hash of the data, once that is embedded.
        findings: What `ClassDiscovery` found between pretraining and discovery.
    """

    config: Config
    data: DiscoveryDataModule
    device: torch.device
    precision: str
    facts: dict[str, Any]
    record: dict[str, Any] | None = None
    weights: dict[str, Tensor] | None = None
    identity: str = ""
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def last_stage(self) -> str:
        return self.config["schedule"][-1]

    @property
    def open_pool(self) -> bool:
        """Whether an unlabelled image may get a known class, if there are any."""
        return bool(self.config["open_pool"] and self.facts["num_base"])

    @property
    def schedule(self) -> list[str]:
        """The stages that have something to do."""
        earlier = earlier_stages(self.config)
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
        settings = config["stages"][stage]["optimization"] | config["optimizer"]
        optimization = construct(Optimization, **settings)
        if stage == self.last_stage:
            return DiscoveryModule(
                objective,
                optimization,
                open_pool=self.open_pool,
                compile=config["compile"],
                logit_adjustment=config["logit_adjustment"],
            )
        module = PretrainingModule(objective, optimization, compile=config["compile"])
        module.stage = stage
        return module

    def backbone(self, weights: dict[str, Tensor] | None = None) -> Backbone:
        """The backbone as discovery starts with it, from the `weights` of the stage before."""
        torch.manual_seed(self.seed(self.last_stage, "weights"))
        objective = Objective(build_backbone(self.config, self.facts))
        objective.inherit({k: v for k, v in (weights or {}).items() if k.startswith("backbone.")})
        return objective.backbone

    def settle(self, findings: dict[str, Any]) -> None:
        """Apply the labels and the class count that `cluster_features` has found."""
        self.findings = findings
        if "labels" in findings:
            self.data.labels = np.array(findings["labels"])
        if "count" in findings:
            self.facts["num_novel"] = findings["num_novel"]

    @cached_property
    def fit(self) -> FitResult | None:
        """What `ClassDiscovery` found, if it ran. Ask for it only once the findings are settled."""
        return FitResult.in_findings(self.findings)

    def record_of(self, stage: str) -> dict[str, Any]:
        """Return what a checkpoint says about the run."""
        return {
            "config": self.config,
            "stage": stage,
            "data": self.identity,
            "pixel_ranges": self.data.encoder.ranges,
            "extraction": asdict(getattr(self.data.encoder, "extraction", Extraction())),
            "facts": self.facts,
            "findings": self.findings,
        }

    def view_settings(self, stage: str) -> dict[str, Any]:
        settings = self.config["stages"][stage]
        if is_frozen(self.config):
            return self.config["neighbor_views"] | {"num_views": settings["num_views"]}
        augment = self.config["augment"] | settings.get("augment", {})
        return augment | {"num_views": settings["num_views"]}

    def batching(self, stage: str) -> Batching:
        kind = NeighborViews if is_frozen(self.config) else ImageViews
        views = construct(kind, **self.view_settings(stage))
        if self._fixes_views(stage):
            views = FixedViews(
                construct(ImageViews, **self.view_settings(stage) | {"num_views": 1}),
                self.backbone,  # type: ignore[arg-type]
                count=self.config["stages"][stage]["fixed_views"],
                num_views=views.num_views,
                seed=self.seed(stage, "views"),
                precision=self.precision,
            )
        settings = self.config["stages"][stage]["batching"]
        return construct(Batching, views, seed=self.seed(stage, "batches"), **settings)

    def _fixes_views(self, stage: str) -> bool:
        """Whether the frozen blocks run only once for each view, which only a CPU needs."""
        settings = self.config["stages"][stage]
        if not settings.get("fixed_views") or self.device.type != "cpu":
            return False
        # The frozen blocks must be those of the model as it is loaded.
        stages = [self.config["stages"][each]["optimization"] for each in self.schedule]
        are_frozen = all(each.get("last_stage_only") for each in stages)
        return are_frozen and not self.config["pretrained"] and self._takes_tokens

    @cached_property
    def _takes_tokens(self) -> bool:
        with torch.random.fork_rng(devices=[]):
            return getattr(self.backbone(), "takes_tokens", False)

    def prior(self) -> Callback | None:
        seed = self.seed(self.last_stage, "prior")
        prior = instantiate(self.config["prior"], seed=seed, **self.facts)
        require(
            prior is None or isinstance(prior, Callback),
            "prior._target_ must be a Callback, such as a byop_lightning.PriorEstimator.",
        )
        return prior

    def num_batches(self, stage: str) -> int:
        """Count the batches in an epoch of `stage`."""
        return len(
            TrainBatches(self.data.inputs, self.data.labels, self.batching(stage), lambda: 0)
        )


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
