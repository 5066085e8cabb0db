"""The start of a project, for a run that has stored none beside its checkpoint.

That is every run of the releases before projects, and every run on a benchmark.
"""

import itertools
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.fit_result import FitResult
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.embedding.extraction import Extraction
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.io.listing import Listing
from byop_lightning.io.tables.table import read_table
from byop_lightning.migrations.checkpoints import lists_no_images
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.batches.first import FoundImages, Start, create_store, keys_of, start_of
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.store.settings import Model, Notes, Settings
from byop_lightning.project.store.store import Store
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import PROJECT
from byop_lightning.utils.text import printable

log = logging.getLogger(__name__)


def finished_record(folder: RunFolder) -> dict[str, Any]:
    record = read_checkpoint(folder.checkpoint)[RECORD]
    require("result" in record, f"This run has not finished. To go on: {folder.resume_command}")
    return record


def start_of_run(
    folder: RunFolder, record: dict[str, Any], trust: str | None
) -> tuple[Start, Notes]:
    """Make the first action of a run's project, from the `record` in its checkpoint."""
    fit = FitResult.in_findings(record["findings"])
    skipped = _skipped(folder)
    if "inventory" in record["result"]:
        found = _in_inventory(record["result"], fit)
    else:
        found = _read_again(folder, record, skipped, trust)
    start = _start_in(
        folder, record, found, fit if fit and len(fit.originals) == len(found.keys) else None
    )
    return start, Notes(count=record["findings"].get("count"), skipped=skipped)


def project_without_images(folder: RunFolder) -> tuple[Store, dict[int, str]] | None:
    """Return enough of a project to predict, for a run that has only its checkpoint.

    Also return the id of the image that stands for each cluster.
    """
    if (folder.path / PROJECT).exists() or folder.holds_review or not folder.checkpoint.is_file():
        return None
    record = finished_record(folder)
    if "ir" not in record["config"]["data"]:
        folder.check_finished()
    if not lists_no_images(record):
        return None
    names = record["result"]["base_names"]
    fit = FitResult.in_findings(record["findings"])
    fit = fit if fit and fit.index else None
    choices = fit.closest_labels if fit else np.zeros(1, int)
    confidence = fit.confidence if fit else np.ones(1)
    keys = [str(row) for row in range(len(choices))]
    is_given = (confidence == 1) & (choices < len(names))
    labels = np.array([*names, ""])[np.where(is_given, choices, -1)].tolist()
    found = FoundImages(
        listing=Listing(ids=keys, images=[None] * len(keys), labels=labels, truth=[""] * len(keys)),
        keys=keys,
        class_names=names,
        choices=choices,
        confidence=confidence,
        read_features=lambda: fit.index.features,  # type: ignore[union-attr]
    )
    start = _start_in(folder, record, found, fit)
    store = create_store(folder.path, start, settings_in(record), Notes())
    return store, dict(enumerate(record["result"]["anchors"] or [], start=len(names) + 1))


def _start_in(
    folder: RunFolder, record: dict[str, Any], found: FoundImages, fit: FitResult | None
) -> Start:
    result = record["result"]
    has_heads = not (fit and fit.is_final and fit.index)
    num_clusters = len(result["numbering"]) - len(result["base_names"]) if has_heads else 0
    return start_of(folder.path, found, fit, num_clusters, cluster_numbers=itertools.count())


def _in_inventory(result: dict[str, Any], fit: FitResult | None) -> FoundImages:
    """Read the images that a checkpoint of format 2 lists."""
    inventory = result["inventory"]
    choices = inventory["choices"].numpy()
    labels = [result["base_names"][choice] for choice in choices[: inventory["num_labeled"]]]
    listing = Listing(
        ids=[printable(name) for name in inventory["ids"]],
        images=[Path(path) if path else None for path in inventory["sources"]],
        labels=labels + [""] * (len(choices) - len(labels)),
        truth=[""] * len(choices),
    )
    features = fit.index.features if fit and fit.index else unit_rows(inventory["features"].numpy())
    return FoundImages(
        listing=listing,
        keys=inventory["keys"],
        class_names=result["base_names"],
        choices=choices,
        confidence=inventory["confidence"].numpy(),
        read_features=lambda: features,
    )


def _read_again(
    folder: RunFolder, record: dict[str, Any], skipped: dict[str, str], trust: str | None
) -> FoundImages:
    """List the images of a run whose checkpoint does not, and read its assignments."""
    from byop_lightning.training.trained import CHANGED, list_images

    config = record["config"] | {"data": folder.read_config()["data"]}
    require(
        config["data"]["_target_"] != "byop_lightning.ArrayDataModule",
        "This run of an earlier release did not keep its images. Run it again.",
    )
    embedder = Embedder(folder, settings_in(record), trust=trust)
    listing = list_images(config | {"cache_dir": embedder.cache_dir}, trust)
    class_names = record["result"]["base_names"]
    assigned = _read_assignments(folder, class_names)
    is_labeled = listing.is_labeled & [name not in skipped for name in listing.ids]
    rows = [row for row, name in enumerate(listing.ids) if is_labeled[row] or name in assigned]
    # The scores of such a run are those of its training, so its project gets no truth.
    kept = replace(listing, truth=[""] * len(listing)).take(rows)
    require(len(rows) > is_labeled.sum() and set(kept.class_names) <= set(class_names), CHANGED)
    num_gone = len(assigned) + is_labeled.sum() - len(rows)
    if num_gone:
        log.warning("%d of the run's images are gone.", num_gone)
    chosen = [
        (class_names.index(label), 1.0) if label else assigned[name]
        for name, label in zip(kept.ids, kept.labels, strict=True)
    ]

    @cache
    def read_features() -> np.ndarray:
        if kept.features is not None:
            return unit_rows(kept.features)
        inputs, failures = embedder.inputs(kept.images)
        require(not failures, CHANGED)
        return unit_rows(embedder.features(inputs))

    return FoundImages(
        listing=kept,
        keys=keys_of(
            kept if "ir" not in config["data"] else replace(kept, features=None), known={}
        ),
        class_names=class_names,
        choices=np.array([choice for choice, _ in chosen]),
        confidence=np.array([confidence for _, confidence in chosen]),
        read_features=read_features,
    )


def _read_assignments(folder: RunFolder, class_names: list[str]) -> dict[str, tuple[int, float]]:
    """Return the run's own choice and confidence for each id."""
    file = folder.path / "assignments-before-review.csv"
    file = file if file.exists() else folder.path / "assignments.csv"
    names = ("id", "cluster", "known_class", "confidence")
    table = read_table(file, names=names)
    try:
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


def _skipped(folder: RunFolder) -> dict[str, str]:
    file = folder.path / "skipped.csv"
    if not file.exists():
        return {}
    table = read_table(file, names=["reason"])
    return dict(zip(table.column(0), table.column(1), strict=True))


def settings_in(record: dict[str, Any]) -> Settings:
    """Read a run's settings, with the frozen model if its checkpoint holds one."""
    settings = Settings.in_checkpoint(record)
    result = record["result"]
    if "frozen_weights" in result:
        from byop_lightning.embedding.backbone import hash_weights
        from byop_lightning.embedding.preprocessing import preprocessing_in

        model = record["config"]["model"]
        framing = preprocessing_in(result["architecture"]).framing(model["side"], model["crop"])
        settings.model = Model(
            name=model["name"],
            weights_hash=hash_weights(result["frozen_weights"]),
            framing=list(framing),
            crop=model["crop"],
            extraction=Extraction(**record["extraction"]),
            is_in_checkpoint=True,
        )
    return settings
