"""The project of a run that has stored none, made in memory from its checkpoint and its review.

That is every run of the releases before projects, and every run on a benchmark. A review of format
1 also holds the images' first guesses, which for a run with `previous=` are nowhere else.
"""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.fit_result import FitResult
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.io.listing import Listing
from byop_lightning.io.tables.table import read_table
from byop_lightning.project.catalog import FirstGuesses
from byop_lightning.project.contents import Contents, Notes, project_file
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.founding import FoundImages, first_contents
from byop_lightning.project.labels import Refit
from byop_lightning.project.records import settings_in
from byop_lightning.project.store import Store
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import printable


def project_of_run(
    folder: RunFolder, store: Store | None, trust: str | None
) -> tuple[Contents, Refit | None]:
    """Return the contents of the finished run in `folder`, and the last refit of its review."""
    missing = f"{project_file(folder.path)} is missing. Restore it, or copy the run's whole folder."
    require(folder.checkpoint.is_file(), missing)
    record = read_checkpoint(folder.checkpoint)[RECORD]
    require("result" in record, f"This run has not finished. To go on: {folder.resume_command}")
    result = record["result"]
    require(not result["has_project"], missing)

    fit = FitResult.in_findings(record["findings"])
    if "inventory" in result:
        found = _in_inventory(result["inventory"], result["base_names"], fit)
    else:
        from byop_lightning.runner.trained import read_again

        found = read_again(folder, record, trust)
    settings = settings_in(record)
    contents = first_contents(
        found,
        fit=fit if fit and len(fit.originals) == len(found.keys) else None,
        settings=settings,
        notes=Notes(count=record["findings"].get("count"), skipped=_skipped(folder)),
        num_clusters=len(result["numbering"]) - len(result["base_names"])
        if settings.has_heads
        else 0,
        cluster_numbers=itertools.count(),
    )
    if store is None:
        return contents, None
    _take_first_guesses(contents, store)
    if record["config"]["previous"]:  # Its groups are an earlier run's, and not those of its heads.
        settings.has_heads = False
        contents.notes.count = None
    guessed = store.load("guessed")
    if guessed is None:
        return contents, None
    return contents, Refit(action_id=guessed.pop("serial"), **guessed)


def _in_inventory(
    inventory: dict[str, Any], class_names: list[str], fit: FitResult | None
) -> FoundImages:
    choices = inventory["choices"].numpy()
    size = len(choices)
    num_labeled = inventory["num_labeled"]
    listing = Listing(
        ids=[printable(name) for name in inventory["ids"]],
        images=[Path(path) if path else None for path in inventory["sources"]],
        labels=[class_names[choice] for choice in choices[:num_labeled]]
        + [""] * (size - num_labeled),
        truth=[""] * size,
    )
    features = fit.index.features if fit and fit.index else unit_rows(inventory["features"].numpy())
    return FoundImages(
        listing=listing,
        keys=inventory["keys"],
        class_names=class_names,
        choices=choices,
        confidence=inventory["confidence"].numpy(),
        read_features=lambda: features,
    )


def _take_first_guesses(contents: Contents, store: Store) -> None:
    """Put the columns of a review of format 1 in place of those that the checkpoint gave."""
    with store.transaction() as database:
        stored = json.loads(database.execute("SELECT columns FROM images").fetchone()[0])
    require(
        stored["keys"] == contents.catalog.keys,
        f"{store.path} is about other images than the run's. Restore them, or move it away.",
    )
    columns = {
        name: np.array(values) for name, values in stored.items() if name not in ("ids", "keys")
    }
    suspects = np.flatnonzero(columns["likelier"] >= 0)
    first = FirstGuesses(
        group=columns["belief"],
        confidence=columns["confidence"].astype(float),
        closest=columns["closest"],
        original=columns["original"],
        suspects=np.c_[suspects, columns["likelier"][suspects]],
    )
    (batch,) = contents.batches
    arrays = batch.read_arrays() | vars(first)
    batch.read_arrays = lambda: arrays
    batch.change = store.actions()[0].change
    contents.catalog.given = columns["given"]
    contents.catalog.batch = columns["batch"]


def _skipped(folder: RunFolder) -> dict[str, str]:
    file = folder.path / "skipped.csv"
    if not file.exists():
        return {}
    table = read_table(file, names=["reason"])
    return dict(zip(table.column(0), table.column(1), strict=True))
