"""Labelling new images, with the names and the answers that a project has.

One classifier chooses: the regression on the project's labels or, until that knows more, the heads
that the run has trained. The nearest of the project's images say what fits nothing.

Axes: M new images, D features.
"""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.clustering.confidence import best_and_lead
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.neighbors import search
from byop_lightning.clustering.voting import ROUNDING, LabeledRows
from byop_lightning.io.sources import read_source, source_of
from byop_lightning.project.estimates.forecast import allowed_classes
from byop_lightning.project.export.tables import Assignment, assign, cluster_anchors
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.blocks import blocks
from byop_lightning.utils.errors import require
from byop_lightning.utils.logs import progress_bar
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

CLOSE_CALL = 0.03
"""An image whose best class leads by less is embedded again in float32."""


class _Chosen(NamedTuple):
    ids: np.ndarray
    features: np.ndarray
    class_ids: np.ndarray
    confidence: np.ndarray
    fits_nothing: np.ndarray
    is_own: np.ndarray
    """Whether each image is one of the project's, which keeps its label."""


class Predictor:
    """Chooses a class for each image of one batch. The `options` are those of an `Embedder`.

    Attributes:
        forecaster: The classifier, or None if the run's trained heads choose.
        anchors: The id of the image that stands for each cluster, by its class.
    """

    def __init__(self, workspace: Workspace, open_pool: bool | None, **options: Any) -> None:
        settings = workspace.settings
        self.workspace = workspace
        self.labels = workspace.current_labels()
        self.embedder = workspace.embedder(**options)
        self.open_pool = settings.open_pool if open_pool is None else open_pool
        self.forecaster = None if workspace.asks_heads else workspace.forecaster(open_pool)
        self.anchors = cluster_anchors(self.labels)
        self._features = np.zeros((0, 0))
        self._is_allowed = allowed_classes(self.labels, settings.open_pool, open_pool)
        # Where training has changed the features, the project's own say nothing of new ones.
        self._has_voters = self.forecaster or (settings.marks_doubts and not settings.has_backbone)

    @classmethod
    def of_run(
        cls, run: str | Path, open_pool: bool | None, trust: str | None, **options: Any
    ) -> "Predictor":
        """Open a finished run. One on a benchmark needs only its checkpoint."""
        from byop_lightning.migrations.runs import project_without_images

        folder = RunFolder(absolute(run))
        found = project_without_images(folder)
        if found is None:
            folder.check_finished()
            return cls(Workspace.open(folder, trust), open_pool, **options)
        store, anchors = found
        predictor = cls(Workspace(folder, store, trust=trust, is_held=True), open_pool, **options)
        predictor.anchors = anchors
        return predictor

    def predict(self, images: Any, adapt: bool = False, **table_options: Any) -> list[Assignment]:
        """Label `images` in any form. One that cannot be read is logged and left out.

        Args:
            adapt: Whether to take them as one batch, with a prior of its own.
        """
        require(self.forecaster or not adapt, "adapt needs a review. Answer some questions first.")
        require(
            self.forecaster or not self.open_pool or self.embedder.trained.method.is_task_agnostic,
            "This run's method cannot tell known classes from novel ones. Leave open_pool off.",
        )
        require(images is not None, "Give the images to label.")
        kind, arguments = source_of(images)
        defaults = {
            "cache_dir": self.embedder.cache_dir,
            "needs_pool": False,
            "is_for_predict": True,
        }
        listing = read_source(kind, arguments | table_options, defaults)
        if listing.features is not None:
            self.embedder.check_given(listing.features, self._width())
        blocks_read = []
        with progress_bar("Predicting", len(listing), "image") as bar:
            for block in blocks(len(listing)):
                ids = listing.ids[block]
                if listing.features is None:
                    ids, inputs = self._encode(ids, listing.images[block])
                else:
                    inputs = listing.features[block]
                if ids:
                    blocks_read.append(self._choose(ids, inputs))
                bar.update(block.stop - block.start)
        require(blocks_read, "None of the images could be read.")
        chosen = _Chosen(*map(np.concatenate, zip(*blocks_read, strict=True)))
        self._features = chosen.features
        if adapt and self.forecaster:
            class_ids, confidence = self.forecaster.adapted(chosen.features)
            # A kind that the project lacks can pass for a sure member of its nearest class.
            confidence[self.is_unfamiliar] /= 2
            chosen.class_ids[~chosen.is_own] = class_ids[~chosen.is_own]
            chosen.confidence[~chosen.is_own] = confidence[~chosen.is_own]
        can_tell = self._has_voters or chosen.fits_nothing.any()
        return assign(
            chosen.ids.tolist(),
            class_ids=chosen.class_ids,
            confidence=chosen.confidence,
            fits_nothing=chosen.fits_nothing if can_tell else None,
            state=self.labels.state,
            anchors=self.anchors,
        )

    @cached_property
    def is_unfamiliar(self) -> np.ndarray:
        """Whether the project has few images like each of those that were just labelled, [M]."""
        assert self.forecaster
        return self.forecaster.unfamiliar(self._features)

    def _width(self) -> int:
        return self.workspace.features.shape[1] if self._has_voters else self.embedder.trained.width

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

    def _choose(self, ids: list[str], inputs: np.ndarray) -> _Chosen:
        state = self.labels.state
        fits_nothing = np.zeros(len(ids), bool)
        is_own = np.zeros(len(ids), bool)
        features = np.zeros((len(ids), 0))
        if self._has_voters:
            features = unit_rows(self.embedder.features(inputs))
            is_allowed = self._is_allowed | (np.arange(state.num_classes) == JUNK)
            votes = self._voters().vote(features, is_allowed)
            nearest = votes.shares.argmax(axis=1)
            fits_nothing = votes.is_unseen
        if self.forecaster:
            class_ids, confidence = self.forecaster.choose(features)
            is_own = votes.is_identical & (nearest != JUNK)
            class_ids[is_own] = nearest[is_own]
            confidence[is_own] = votes.confidence[is_own]
            is_strange = votes.is_copy | (votes.novelty > self.forecaster.novelty_limit)
            fits_nothing = (votes.is_unseen & is_strange) | (nearest == JUNK)
        else:
            choices, confidence = self.embedder.trained.choose(inputs, self.open_pool)
            is_junk = state.homes(choices + 1) == JUNK
            # A cluster that was merged into the junk is still the closest one.
            class_ids = np.where(is_junk, choices + 1, state.homes(choices + 1))
            fits_nothing |= is_junk
        return _Chosen(np.array(ids, object), features, class_ids, confidence, fits_nothing, is_own)

    def _voters(self) -> LabeledRows:
        """Let the project's images vote as they are labelled now. Confirmed junk votes for junk."""
        labels = self.labels
        index = self.workspace.index
        is_junk = labels.class_ids == JUNK
        is_voter = (index.is_voter & ~is_junk) | labels.is_confirmed
        return LabeledRows(
            index=index,
            labels=np.where(labels.is_confirmed, labels.class_ids, labels.closest),
            confidence=labels.confidence,
            is_junk=is_junk,
            is_voter=is_voter if is_voter.any() else index.is_voter,
            num_labels=labels.state.num_classes,
        )
