"""The networks and the data that a run's config names, also once the run has finished.

A run hands its project the checkpoint. This is all of training that a project imports, and only
for a run that has trained.

Axes: N images, D features, Cb known classes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from byop_lightning.config.instantiating import instantiate, locate, require_trusted
from byop_lightning.config.settings import Config
from byop_lightning.embedding.backbone import Backbone, check_fit
from byop_lightning.io.checkpoints import RECORD, objective_weights, read_checkpoint
from byop_lightning.io.listing import Listing
from byop_lightning.migrations.configs import feeds_raw_input, sizes_head_by_ratio
from byop_lightning.training.data.batches import EvalBatches
from byop_lightning.training.data.long_tail import LongTailDataModule
from byop_lightning.training.evaluation import final_logits
from byop_lightning.training.features import extract_features, with_direction
from byop_lightning.training.methods.base import Method, Objective
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import choose_device

CHANGED = "The images or their classes have changed since this run was saved. Restore them."


def build_backbone(config: Config, facts: dict[str, Any]) -> Backbone:
    backbone = instantiate(config["backbone"], **facts)
    require(
        isinstance(backbone, Backbone) and hasattr(backbone, "feature_dim"),
        "backbone._target_ must be a subclass of byop_lightning.Backbone that sets feature_dim.",
    )
    if feeds_raw_input(config):
        backbone.takes_raw_input = True
    return backbone


def build_objective(config: Config, stage: str, facts: dict[str, Any]) -> Objective:
    backbone = build_backbone(config, facts)
    settings = config["stages"][stage]
    return instantiate(
        settings["objective"], backbone=backbone, num_views=settings["num_views"], **facts
    )


def make_data(config: Config, **images: Any) -> Any:
    node = config["data"]
    kind = locate(node["_target_"])
    if isinstance(kind, type) and issubclass(kind, LongTailDataModule) and config["cache_dir"]:
        node = {"cache_dir": config["cache_dir"]} | node  # A subclass may take it among **kwargs.
    data = instantiate(node, cache_dir=config["cache_dir"], **images)
    if sizes_head_by_ratio(config) and getattr(data, "head_size", None) == "auto":
        data.head_size = None
    return data


def list_images(config: Config, trust: str | None) -> Listing:
    """List a stored run's images again, with their features if it was given those."""
    require_trusted(config["data"], trust)
    catalog = make_data(config).listing
    listing = catalog.as_listing()
    if catalog.unlabeled.features is not None:
        listing.features = np.concatenate([catalog.labeled.features, catalog.unlabeled.features])
    return listing


def benchmark_pixels(config: Config, ids: list[str], trust: str | None) -> list[Any]:
    """Read a benchmark's pixels again, for the leading `ids` that are the benchmark's."""
    listing = list_images(config, trust)
    require(listing.ids == ids[: len(listing)], CHANGED)
    return listing.images


class TrainedRun:
    """The backbone and the heads in a finished run's checkpoint.

    Attributes:
        side: The size of the images that the backbone takes.
        width: The length of a feature that it takes, or the channels of an image.
        numbering: The known class, or Cb plus the cluster, that each column of the heads is.
    """

    def __init__(self, file: Path, trust: str | None = None, accelerator: str = "auto") -> None:
        checkpoint = read_checkpoint(file)
        record = checkpoint[RECORD]
        require("result" in record, f"{file} is of a run that has not finished.")
        config = record["config"]
        require_trusted([config["backbone"], config["stages"][record["stage"]]["objective"]], trust)
        self.result = record["result"]
        facts = record["facts"] | {"architecture": self.result["architecture"]}
        self.side = facts["side"]
        self.channels = self.result["channels"]
        self.numbering = np.array(self.result["numbering"])
        self.width = len(facts["mean"])
        with torch.random.fork_rng(devices=[]):
            method: Any = build_objective(record["config"], record["stage"], facts)
        weights = objective_weights(checkpoint)
        check_fit(method.state_dict(), weights)
        method.load_state_dict(weights)
        self.device = choose_device(accelerator)
        self.method: Method = method.eval().to(self.device)

    def features(self, pixels: np.ndarray) -> np.ndarray:
        """Run the backbone on uint8 `pixels` [N, channels, side, side], and return [N, D]."""
        rows = np.arange(len(pixels))
        return with_direction(
            extract_features(self.method.backbone, torch.from_numpy(pixels), rows)
        )

    @torch.no_grad()
    def choose(self, inputs: np.ndarray, open_pool: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the best head's known class, or Cb plus its cluster, and its probability, [N]."""
        # Heads always have a novel column, even if the run found no cluster.
        has_no_cluster = self.result["anchors"] == []
        logits = []
        for batch in EvalBatches(torch.from_numpy(inputs).to(self.device)):
            prediction = self.method.predict(self.method(batch.views))
            final = final_logits(prediction, self.result["head"], self.method.num_base, open_pool)
            logits.append((prediction.base if has_no_cluster else final)[batch.index >= 0])
        confidence, columns = torch.cat(logits).softmax(dim=-1).cpu().max(dim=-1)
        return self.numbering[columns.numpy()], confidence.double().numpy()

    def heads(self, classes: np.ndarray, open_pool: bool) -> tuple[nn.Module, np.ndarray]:
        """Return `choose` as a network for an export, and the class of each of its outputs.

        Args:
            classes: The class that each column of the heads has become, or -1 to leave it out.
        """
        if self.result["anchors"] == []:
            classes = classes[: self.method.num_base]
        elif not open_pool:
            classes = np.where(np.arange(len(classes)) < self.method.num_base, -1, classes)
        kept = np.unique(classes[classes >= 0])
        is_member = torch.from_numpy(classes[:, None] == kept)
        return _Heads(self.method, self.result["head"], open_pool, is_member), kept


class _Heads(nn.Module):
    """Gives each class the probability of its likeliest column. See `TrainedRun.choose`.

    Args:
        is_member: Whether each of the first columns belongs to each class, [columns, classes].
    """

    def __init__(self, method: Method, head: int, open_pool: bool, is_member: Tensor) -> None:
        super().__init__()
        self.method = method
        self.head = head
        self.open_pool = open_pool
        self.is_member = nn.Buffer(is_member.float())

    def forward(self, inputs: Tensor) -> Tensor:
        method = self.method
        prediction = method.predict(method(inputs[None]))
        logits = final_logits(prediction, self.head, method.num_base, self.open_pool)
        if len(self.is_member) == method.num_base:
            logits = prediction.base
        return (logits.softmax(dim=1)[:, :, None] * self.is_member).amax(dim=1)
