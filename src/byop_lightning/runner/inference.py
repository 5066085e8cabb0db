"""Labelling new images from a run's folder alone."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor

from byop_lightning.clustering.inputs import check_rows, unit_rows, untensored
from byop_lightning.config.build import require_trusted
from byop_lightning.config.checks import check_values
from byop_lightning.config.settings import is_frozen, is_given_features
from byop_lightning.embedding.backbone import check_fit
from byop_lightning.embedding.encoders import FeatureEncoder, PixelEncoder
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.feature_files import FEATURE_SUFFIXES, FeatureFile, ids_in, read_features
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.io.walking import PassedOver, find_images
from byop_lightning.migrations.configs import migrated
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.outputs.tables import Assignment, assignments_of
from byop_lightning.project.predicting import by_renaming, by_vote
from byop_lightning.project.review import Review
from byop_lightning.project.store import Store
from byop_lightning.runner.plan import build_objective
from byop_lightning.training.checkpoints import RECORD, objective_weights, read_checkpoint
from byop_lightning.training.data.batches import EvalBatches
from byop_lightning.training.evaluation import final_logits
from byop_lightning.training.methods.base import Method
from byop_lightning.training.verdict import Verdict
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.hardware import choose_device
from byop_lightning.utils.ownership import REVIEW
from byop_lightning.utils.progress import progress_bar
from byop_lightning.utils.storage import absolute, cache_root, check_writable

log = logging.getLogger(__name__)
_CHUNK = 8192


class TrainedRun:
    """The networks of a finished run. The other arguments are those of `predict_images`."""

    def __init__(
        self,
        path: str | Path,
        trust: str | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
    ) -> None:
        folder = RunFolder(absolute(path))
        checkpoint = read_checkpoint(folder.checkpoint)
        record = checkpoint[RECORD]
        require("result" in record, f"This run has not finished. To go on: {folder.resume_command}")
        self.config, self.result = config, result = migrated(record["config"]), record["result"]
        require_trusted(config, trust)
        # The run may come from a machine with another kind of GPU and other folders.
        self.accelerator = accelerator or ("cpu" if config["accelerator"] == "cpu" else "auto")
        check_values({"accelerator": self.accelerator})
        own_cache = config["cache_dir"]
        is_usable = own_cache and os.access(own_cache, os.W_OK)
        self.cache_dir = absolute(cache_dir) if cache_dir else own_cache if is_usable else None
        facts = record["facts"] | {"architecture": result["architecture"]}
        with torch.random.fork_rng(devices=[]):
            method: Any = build_objective(config, record["stage"], facts)
            self.encoder = None if is_given_features(config) else self._encoder(facts["side"])
        self.width = len(facts["mean"])
        self.verdict = Verdict.among(record["findings"])
        store = Store(folder.path / REVIEW)
        review = Review.stored_in(store) if store.path.exists() else None
        self.review = review if review and (config["previous"] or not review.is_untouched) else None
        weights = objective_weights(checkpoint)
        check_fit(method.state_dict(), weights)
        method.load_state_dict(weights)
        self.device = choose_device(self.accelerator)
        self.method: Method = method.eval().to(self.device)

    def _encoder(self, side: int) -> PixelEncoder | FeatureEncoder:
        if "frozen_weights" not in self.result:
            return PixelEncoder(side, self.result["channels"])
        model = PretrainedBackbone(**self.config["model"], architecture=self.result["architecture"])
        model.load_stored(self.result["frozen_weights"])
        check_writable(cache_root(self.cache_dir), "cache_dir")
        return FeatureEncoder(model, self.cache_dir, self.accelerator, self.config["precision"])

    def assign(self, ids: Sequence[str], inputs: Tensor, open_pool: bool) -> list[Assignment]:
        """Give each of `inputs` a known class or a cluster, as the run or its review has them."""
        names = self.result["base_names"]
        fitted = self.verdict and self.verdict.reference
        if self.review and fitted:
            return by_vote(self.review.labels, fitted, ids, unit_rows(inputs.numpy()), open_pool)
        fits_nothing = None
        if fitted:
            voters = fitted.from_label(0 if open_pool else len(names))
            votes, confidences, _, fits_nothing = voters.judge(unit_rows(inputs.numpy()))
            choices = votes.argmax(axis=1)
        if not (fitted and self.verdict and self.verdict.is_final):
            choices, confidences = self._ask_heads(inputs, open_pool)
        if self.review:
            # Without an inventory there was no previous run, so groups have the run's own ids.
            stored = self.result.get("inventory")
            by_run = stored["choices"].numpy() if stored else self.review.images.closest - 1
            return by_renaming(self.review.labels, by_run, ids, choices, confidences)
        anchors = self.result.get("anchors", ())
        return assignments_of(ids, choices, confidences, names, anchors, fits_nothing)

    @torch.no_grad()
    def _ask_heads(self, inputs: Tensor, open_pool: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the choice for each of `inputs`, and its probability."""
        # Heads always have a novel column, even if the run found no cluster.
        has_no_cluster = self.result.get("anchors") == []
        logits = []
        for batch in EvalBatches(inputs.to(self.device)):
            prediction = self.method.predict(self.method(batch.views))
            final = final_logits(prediction, self.result["head"], self.method.num_base, open_pool)
            logits.append((prediction.base if has_no_cluster else final)[batch.index >= 0])
        confidences, columns = torch.cat(logits).softmax(dim=-1).cpu().max(dim=-1)
        return np.array(self.result["numbering"])[columns.numpy()], confidences.numpy()


def predict_images(
    run: str | Path,
    images: Any,
    *,
    open_pool: bool | None = None,
    trust: str | None = None,
    accelerator: str | None = None,
    cache_dir: str | Path | None = None,
) -> list[Assignment]:
    """Label images with a finished run. One that cannot be read is logged and left out.

    Args:
        run: The run's folder.
        images: A folder, a file, or anything that `ArrayDataModule` takes. For a run on fixed
            features, it may be those: a matrix, or a `.npy`, `.npz` or Parquet file.
        open_pool: Whether an image may get a known class. By default, as in the run.
        trust: Packages of your own, separated by commas, whose classes the run may name.
        accelerator: `auto`, `cpu`, `cuda` or `mps`. By default `cpu` if the run said so.
        cache_dir: Where features are kept. By default the run's own, if this machine has it.

    Returns:
        A named tuple for each image: `id`, `cluster`, `known_class` and `confidence`. It also has
        the attributes `name`, `anchor` and `fits_nothing`, which marks a kind never seen.
    """
    given = _given_features(images)
    sources = _sources(images) if given is None else []
    trained = TrainedRun(run, trust, accelerator, cache_dir)
    open_pool = trained.config["open_pool"] if open_pool is None else open_pool
    require(
        trained.method.is_task_agnostic or not open_pool,
        "This run's method cannot tell known classes from novel ones. Leave open_pool off.",
    )
    if given is None:
        return _label_images(trained, sources, open_pool)
    return _label_features(trained, given, open_pool)


def _label_images(trained: TrainedRun, sources: Sequence[Any], open_pool: bool) -> list[Assignment]:
    if trained.encoder is None:
        raise InputError(
            "This run was given features, so it cannot read images. Embed them as you did the "
            "others, and give the .npy, .npz or .parquet file."
        )
    ids = ids_of(sources)
    assignments = []
    with progress_bar("Predicting", len(sources), "image") as bar:
        for start in range(0, len(sources), _CHUNK):
            part = slice(start, start + _CHUNK)
            inputs, failures = trained.encoder(sources[part])
            for row in sorted(failures):
                log.warning("Skipped %s: %s", ids[start + row], failures[row])
            read = [row for row in range(len(inputs)) if row not in failures]
            if read:
                names = [ids[start + row] for row in read]
                assignments += trained.assign(names, inputs[read], open_pool)
            bar.update(len(inputs))
    require(assignments, "None of the images could be read.")
    return assignments


def _label_features(trained: TrainedRun, given: FeatureFile, open_pool: bool) -> list[Assignment]:
    size, width = given.features.shape
    require(is_frozen(trained.config), "This run trained on pixels. Give it images, not features.")
    require(
        width == trained.width,
        f"These features have {width} columns, and the run's had {trained.width}. Embed them with "
        "the same model.",
    )
    ids = ids_in(given.columns) or [str(row) for row in range(size)]
    return trained.assign(ids, torch.from_numpy(given.features), open_pool)


def _given_features(images: Any) -> FeatureFile | None:
    """Read `images` as features, if they are a file of those or a matrix."""
    if isinstance(images, str | Path):
        is_file = Path(images).suffix.lower() in FEATURE_SUFFIXES and not absolute(images).is_dir()
        return read_features(absolute(images)) if is_file else None
    if getattr(images, "ndim", None) != 2:
        return None
    try:
        features = check_array(
            untensored(images), dtype=np.float32, ensure_all_finite=False, copy=True
        )
    except ValueError as error:
        raise InputError(f"The features must be a matrix of numbers: {error}") from error
    check_rows(features, "the features")
    return FeatureFile(features, {})


def _sources(images: Any) -> Sequence[Any]:
    if not isinstance(images, str | Path):
        return as_images(images, "images")[0]
    path = absolute(images)
    require(path.exists(), f"images must be a folder or a file, and {path} is neither.")
    passed_over = PassedOver()
    found = find_images(path, passed_over=passed_over) if path.is_dir() else [path]
    passed_over.tell()
    require(found, f"There are no images in {path}.")
    return found
