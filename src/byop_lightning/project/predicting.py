"""Labelling new images, with the names and the answers that a project has.

Axes: N images of the project, M new ones, D features, G groups by their id.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_array

from byop_lightning.clustering.calibration import best_and_lead
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.inputs import check_rows, unit_rows, untensored
from byop_lightning.clustering.neighbors import search
from byop_lightning.clustering.voting import ROUNDING, LabeledRows
from byop_lightning.io.feature_files import FEATURE_SUFFIXES, holds_features, read_features
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.io.listing import Listing
from byop_lightning.io.packed import unpack_images
from byop_lightning.io.tables.columns import TableSettings
from byop_lightning.io.tables.joining import describe_own
from byop_lightning.io.walking import PassedOver, find_images
from byop_lightning.project.catalog import JUNK
from byop_lightning.project.embedder import Embedder
from byop_lightning.project.forecast import Forecaster
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.tables import Assignment, assign
from byop_lightning.project.state import State
from byop_lightning.utils.blocks import blocks
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.progress import progress_bar
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

CLOSE_CALL = 0.03
"""An image whose best class leads by less is embedded again in float32."""


def voters_of(index: NeighborIndex, labels: Labels) -> LabeledRows:
    """Let a project's images vote as they are labelled now. Confirmed junk votes for junk."""
    is_junk = labels.group == JUNK
    is_voter = (index.is_voter & ~is_junk) | labels.is_confirmed
    return LabeledRows(
        index=index,
        labels=np.where(labels.is_confirmed, labels.group, labels.closest),
        confidence=labels.confidence,
        is_junk=is_junk,
        is_voter=is_voter if is_voter.any() else index.is_voter,
        num_labels=labels.state.num_groups,
    )


@dataclass(kw_only=True)
class Predictor:
    """Chooses a group for each new image: by a classifier, by trained heads, or by a vote.

    Attributes:
        anchors: The id of the image that stands for each cluster, by its group.
        voters: The project's images. They mark what fits nothing, and keep their own labels.
            Only a run whose images are not at hand lets them choose.
        asks_heads: Whether the run's trained heads choose.
        forecaster: The classifier that chooses otherwise.
    """

    embedder: Embedder
    state: State
    anchors: dict[int, str]
    voters: LabeledRows | None
    asks_heads: bool
    forecaster: Forecaster | None = None

    def predict(self, listing: Listing, open_pool: bool | None) -> list[Assignment]:
        """Label the `listing`. An image that cannot be read is logged and left out."""
        open_pool = self.embedder.settings.open_pool if open_pool is None else open_pool
        require(
            not (open_pool and self.asks_heads) or self.embedder.trained.method.is_task_agnostic,
            "This run's method cannot tell known classes from novel ones. Leave open_pool off.",
        )
        if listing.features is not None:
            self.embedder.check_given(listing.features, self._width())
        assignments = []
        with progress_bar("Predicting", len(listing), "image") as bar:
            for block in blocks(len(listing)):
                ids = listing.ids[block]
                if listing.features is None:
                    ids, inputs = self._encode(ids, listing.images[block])
                else:
                    inputs = listing.features[block]
                if ids:
                    assignments += self._assign(ids, inputs, open_pool)
                bar.update(block.stop - block.start)
        require(assignments, "None of the images could be read.")
        return assignments

    def _width(self) -> int:
        return self.voters.index.features.shape[1] if self.voters else self.embedder.trained.width

    def _encode(self, ids: list[str], images: Sequence[Any]) -> tuple[list[str], np.ndarray]:
        inputs, failures = self.embedder.inputs(images)
        for row in sorted(failures):
            log.warning("Skipped %s: %s", ids[row], failures[row])
        rows = [row for row in range(len(ids)) if row not in failures]
        inputs = inputs[rows]
        if rows and self.forecaster and self.embedder.is_rounded:
            # Half precision could tip these, and an exported model computes in float32.
            features = unit_rows(inputs)
            _, leads = best_and_lead(self.forecaster.scores(features))
            close = np.flatnonzero(leads < CLOSE_CALL)
            _, similarity = search(self.forecaster.index.features, 1, features[close])
            close = close[1 - similarity[:, 0] >= ROUNDING]  # The project's own keep their labels.
            if len(close):
                inputs[close] = self.embedder.exact_inputs([images[rows[x]] for x in close])
        return [ids[row] for row in rows], inputs

    def _assign(self, ids: list[str], inputs: np.ndarray, open_pool: bool) -> list[Assignment]:
        fits_nothing = None
        if self.voters:
            features = unit_rows(self.embedder.features(inputs))
            groups, confidence, fits_nothing = self._vote(self.voters, features, open_pool)
        if self.asks_heads:
            choices, confidence = self.embedder.trained.choose(inputs, open_pool)
            homes = self.state.homes(self.state.num_groups)[choices + 1]
            # A cluster that was merged into the junk is still the closest one.
            groups = np.where(homes == JUNK, choices + 1, homes)
            if (homes == JUNK).any():
                fits_nothing = (homes == JUNK) | (False if fits_nothing is None else fits_nothing)
        return assign(
            ids,
            groups=groups,
            confidence=confidence,
            fits_nothing=fits_nothing,
            state=self.state,
            anchors=self.anchors,
        )

    def _vote(
        self, voters: LabeledRows, features: np.ndarray, open_pool: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each image's closest group, the confidence in it, and whether it fits nothing."""
        is_allowed = np.full(voters.num_labels, open_pool)
        is_allowed[list(filter(self.state.is_cluster, self.state.groups))] = True
        if self.forecaster:
            is_allowed[self.forecaster.groups] = True
        if not is_allowed[voters.labels[voters.is_voter]].any():
            is_allowed[:] = True  # The pool is closed, but it has no cluster.
        is_allowed[JUNK] = True
        votes = voters.vote(features, is_allowed)
        groups = votes.shares.argmax(axis=1)
        is_junk = groups == JUNK
        if is_junk.any():
            is_allowed[JUNK] = False
            groups[is_junk] = voters.vote(features[is_junk], is_allowed).shares.argmax(axis=1)
        confidence = votes.confidence
        is_unseen = votes.is_unseen
        if self.forecaster:
            scores = self.forecaster.scores(features)
            is_new = ~votes.is_identical
            groups = np.where(is_new, self.forecaster.groups[scores.argmax(axis=1)], groups)
            confidence = np.where(is_new, self.forecaster.calibration(scores), confidence)
            is_unseen &= votes.is_copy | (votes.novelty > self.forecaster.novelty_limit)
        return groups, confidence, is_unseen | is_junk


def list_new(images: Any, cache_dir: str | Path | None) -> Listing:
    """List what a user gives as new images: a folder, a file, features, or images in memory."""
    if isinstance(images, str | Path):
        return _list_path(absolute(images), cache_dir)
    if getattr(images, "ndim", None) != 2:
        sources = list(as_images(images, "images")[0])
        return _unlabeled(ids_of(sources), list(sources))
    try:
        features = check_array(
            untensored(images), dtype=np.float32, ensure_all_finite=False, copy=True
        )
    except ValueError as error:
        raise InputError(f"The features must be a matrix of numbers: {error}") from error
    check_rows(features, "the features")
    return _unlabeled([str(row) for row in range(len(features))], None, features)


def _list_path(path: Path, cache_dir: str | Path | None) -> Listing:
    require(path.exists(), f"images must be a folder or a file, and {path} is neither.")
    if path.is_file() and path.suffix.lower() in FEATURE_SUFFIXES:
        packed = None if holds_features(path) else unpack_images(path, cache_dir)
        if packed:
            return _unlabeled(packed.names, list(packed.files))
        source = read_features(path)
        own = describe_own(source.table, TableSettings())
        names = own.ids or own.paths or [""] * len(source.features)
        ids = [name or str(row) for row, name in enumerate(names)]
        check_rows(source.features, str(path), ids)
        return _unlabeled(ids, None, source.features)
    passed_over = PassedOver()
    files = find_images(path, passed_over=passed_over) if path.is_dir() else [path]
    passed_over.tell()
    require(files, f"There are no images in {path}.")
    return _unlabeled(ids_of(files), list(files))


def _unlabeled(
    ids: list[str], images: list[Any] | None, features: np.ndarray | None = None
) -> Listing:
    return Listing(
        ids=ids,
        images=images or [None] * len(ids),
        labels=[""] * len(ids),
        truth=[""] * len(ids),
        features=features,
    )
