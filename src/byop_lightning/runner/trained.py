"""The networks and the data of a run that has trained, for a project that needs them.

This is the only part of training that a project ever imports, and only for such a run.

Axes: N images, D features, Cb known classes.
"""

import itertools
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from byop_lightning.clustering.fit_result import FitResult
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.voting import LabeledRows
from byop_lightning.config.instantiating import require_trusted
from byop_lightning.config.settings import is_benchmark
from byop_lightning.embedding.backbone import check_fit
from byop_lightning.io.checkpoints import RECORD, objective_weights, read_checkpoint
from byop_lightning.io.listing import Listing
from byop_lightning.io.tables.table import read_table
from byop_lightning.project.catalog import JUNK, Catalog
from byop_lightning.project.embedder import Embedder
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.founding import FoundImages, first_groups, keys_of
from byop_lightning.project.predicting import Predictor
from byop_lightning.project.records import settings_in
from byop_lightning.project.state import State
from byop_lightning.runner.plan import build_objective
from byop_lightning.runner.preparation import embed_data, make_data, plan_run
from byop_lightning.training.clustering import features_of, with_direction
from byop_lightning.training.data.batches import EvalBatches
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.evaluation import final_logits
from byop_lightning.training.features import extract_features
from byop_lightning.training.methods.base import Method
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.hardware import choose_device
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

_CHANGED = "The images or their classes have changed since this run was saved. Restore them."


class TrainedRun:
    """The backbone and the heads in a finished run's checkpoint.

    Attributes:
        side: The size of the images that the backbone takes.
        width: The length of a feature that it takes, or the channels of an image.
    """

    def __init__(
        self, path: str | Path, trust: str | None = None, accelerator: str = "auto"
    ) -> None:
        folder = RunFolder(absolute(path))
        checkpoint = read_checkpoint(folder.checkpoint)
        record = checkpoint[RECORD]
        require("result" in record, f"This run has not finished. To go on: {folder.resume_command}")
        config = record["config"]
        require_trusted([config["backbone"], config["stages"][record["stage"]]["objective"]], trust)
        self.result = record["result"]
        facts = record["facts"] | {"architecture": self.result["architecture"]}
        self.side = facts["side"]
        self.channels = self.result["channels"]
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
        return np.array(self.result["numbering"])[columns.numpy()], confidence.double().numpy()

    def heads(self, state: State, open_pool: bool) -> tuple[nn.Module, np.ndarray]:
        """Return `choose` as a network for an export, and the group of each of its outputs."""
        groups = state.homes(state.num_groups)[np.array(self.result["numbering"]) + 1]
        if self.result["anchors"] == []:
            groups = groups[: self.method.num_base]
        elif not open_pool:
            groups[: self.method.num_base] = -1
        kept = np.unique(groups[groups > JUNK])
        is_member = torch.from_numpy(groups[:, None] == kept)
        return _Heads(self.method, self.result["head"], open_pool, is_member), kept


class _Heads(nn.Module):
    """Gives each group the probability of its likeliest column. See `TrainedRun.choose`.

    Args:
        is_member: Whether each of the first columns belongs to each group, [columns, groups].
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


def predictor_in_checkpoint(folder: RunFolder, record: dict[str, Any], **options: Any) -> Predictor:
    """Make the predictor of a run whose images are not at hand. `options` are an `Embedder`'s."""
    result = record["result"]
    settings = settings_in(record)
    state = State()
    state.apply(first_groups(result["base_names"], itertools.count(), len(result["numbering"])))
    fit = FitResult.in_findings(record["findings"])
    voters = None
    if fit and fit.index:
        voters = LabeledRows(
            index=fit.index,
            labels=fit.closest_labels + 1,
            confidence=fit.confidence,
            is_junk=fit.fits_nothing,
            is_voter=fit.index.is_voter,
            num_labels=state.num_groups,
        )
    return Predictor(
        embedder=Embedder(folder, settings, **options),
        state=state,
        anchors=dict(enumerate(result["anchors"] or [], start=len(result["base_names"]) + 1)),
        voters=voters,
        asks_heads=settings.has_heads,
    )


def benchmark_pixels(folder: RunFolder, catalog: Catalog, trust: str | None) -> list[Any]:
    """Read a benchmark's pixels again, in the order of the `catalog`'s first batch."""
    listing = _list_benchmark(folder.read_config(), trust)
    require(listing.ids == catalog.ids[: len(listing)], _CHANGED)
    return listing.images


def read_again(folder: RunFolder, record: dict[str, Any], trust: str | None) -> FoundImages:
    """Read the images of a run whose checkpoint does not list them, and its assignments."""
    config = record["config"]
    require(
        config["data"]["_target_"] != "byop_lightning.ArrayDataModule",
        "This run of an earlier release did not keep its images. Run it again.",
    )
    config = config | {"data": folder.read_config()["data"]}
    config |= {"trainer": {}, "callbacks": {}, "logger": {}}  # Nothing is trained here.
    embedder = Embedder(folder, settings_in(record), trust=trust)

    @cache
    def embedded() -> DiscoveryDataModule:
        require_trusted(config, trust)
        here = {"accelerator": embedder.accelerator, "cache_dir": embedder.cache_dir, "devices": 1}
        plan = plan_run(config | here | {"export": None, "pretrained": None})
        plan.data.shares_pixel_range = record["pixel_ranges"] is not None
        return embed_data(plan).data

    listing = _list_benchmark(config, trust) if is_benchmark(config) else embedded().as_listing()
    class_names = record["result"]["base_names"]
    assigned = _read_assignments(folder, class_names)
    is_labeled = listing.is_labeled
    rows = [row for row, name in enumerate(listing.ids) if is_labeled[row] or name in assigned]
    require(len(rows) > is_labeled.sum() and set(listing.class_names) <= set(class_names), _CHANGED)
    num_gone = len(assigned) + is_labeled.sum() - len(rows)
    if num_gone:
        log.warning("%d of the run's images are gone.", num_gone)

    # The scores of such a run are those of its training, so its project gets no truth.
    kept = replace(listing, truth=[""] * len(listing)).take(rows)
    chosen = [
        (class_names.index(label), 1.0) if label else assigned[name]
        for name, label in zip(kept.ids, kept.labels, strict=True)
    ]

    @cache
    def read_features() -> np.ndarray:
        return unit_rows(features_of(embedder.trained.method.backbone, embedded(), np.array(rows)))

    return FoundImages(
        listing=kept,
        keys=keys_of(kept, known={}),
        class_names=class_names,
        choices=np.array([choice for choice, _ in chosen]),
        confidence=np.array([confidence for _, confidence in chosen]),
        read_features=read_features,
    )


def _list_benchmark(config: dict[str, Any], trust: str | None) -> Listing:
    require(is_benchmark(config), _CHANGED)
    require_trusted(config["data"], trust)
    return make_data(config).listing.as_listing()


def _read_assignments(folder: RunFolder, class_names: list[str]) -> dict[str, tuple[int, float]]:
    """Return the run's own choice and confidence for each id."""
    file = folder.path / "assignments-before-review.csv"
    file = file if file.exists() else folder.path / "assignments.csv"
    table = read_table(file, names=["cluster", "known_class", "confidence"])
    try:
        names = ("id", "cluster", "known_class", "confidence")
        columns = [table.column(table.names.index(name)) for name in names]
        return {
            name: (
                class_names.index(known) if known else len(class_names) + int(cluster),
                float(chance),
            )
            for name, cluster, known, chance in zip(*columns, strict=True)
        }
    except ValueError as error:
        raise InputError(f"{file} is not as the run wrote it. Restore it.") from error
