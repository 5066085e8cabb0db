"""Choosing a project's features again, now that answers have added to its labels.

Axes: N images, D features.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.embedding.choosing import FeatureChoice, compare, describe_choice
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.project.answers import learning
from byop_lightning.project.answers.beliefs import evidence_of
from byop_lightning.project.answers.steps import NUM_VOUCHED
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.batches.files import ImageFiles
from byop_lightning.project.batches.guessing import Settled, first_guesses
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.actions import ChooseFeatures
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.store.store import Fit, describe
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.text import in_words

SECONDS_PER_ROW = 1e-3
MIN_SECONDS = 5
"""The time of the fit and the files, on two cores."""


class FeatureAdvice(NamedTuple):
    """What choosing the features again would bring."""

    features: str
    """The output of the model that the labels and answers favour."""
    current: str
    """The one that the project has. If the two are the same, nothing would change."""
    gain: float
    """By about how much the accuracy of the guesses would rise, from 0 to 1."""
    seconds: float
    """About how long the change takes on this machine."""
    text: str
    """All that in a few sentences."""


class Rechooser:
    """Compares the outputs of a project's model on its images, and makes the change."""

    def __init__(self, workspace: Workspace, embedder: Embedder) -> None:
        require(
            workspace.settings.model,
            "Only a run in which a frozen model embedded the images has features to choose among. "
            "This one was given its features, or has trained them.",
        )
        self.workspace = workspace
        self.embedder = embedder
        self.labels = workspace.current_labels()
        self.images = _images_of(workspace.files)
        assert isinstance(embedder.encoder, FeatureEncoder)
        self.encoder = embedder.encoder

    def advise(self) -> FeatureAdvice:
        choice = self._compare()
        text = f"The features stay {describe_choice(choice)}"
        if choice.best == choice.current:
            return FeatureAdvice(choice.best, choice.current, gain=0.0, seconds=0.0, text=text)
        gain = self._expected_gain(choice)
        seconds, _ = self._encoder_of(choice.best).seconds_for(self.images)
        seconds += MIN_SECONDS + SECONDS_PER_ROW * len(self.images)
        text = (
            f"Better features are {describe_choice(choice)} Expect about {100 * gain:.0f} points "
            f"more of the guesses to be right, after about {in_words(seconds)}. Names and answers "
            "stay, and the other images are grouped afresh."
        )
        return FeatureAdvice(choice.best, choice.current, gain=gain, seconds=seconds, text=text)

    def _expected_gain(self, choice: FeatureChoice) -> float:
        """Apply the share of mistakes that the labels lose to the mistakes among the guesses.

        The labels' own gain would be too high, since questions are about the hardest images.
        """
        mistakes_now = 1 - choice.accuracy[choice.current]
        mistakes_then = 1 - choice.accuracy[choice.best]
        confidence = self.labels.confidence[self.labels.answer < 0]
        if mistakes_then >= mistakes_now or len(confidence) == 0:
            return 0.0
        return float((1 - mistakes_then / mistakes_now) * (1 - confidence.mean()))

    def _compare(self) -> FeatureChoice:
        labels = self.labels
        classes = np.where(labels.answer == JUNK, -1, labels.answer)
        groups = labels.catalog.groups
        # Today's features put a ticked image on its page, so it would speak for them.
        is_ticked = labels.catalog.is_among(labels.state.ticked)
        choice = compare(self.encoder, self.images, np.where(is_ticked, -1, classes), groups)
        if is_ticked.any() and not choice.precision:
            return compare(self.encoder, self.images, classes, groups)
        return choice

    def _encoder_of(self, name: str) -> FeatureEncoder:
        extraction = replace(self.encoder.extraction, features=name, keeps_candidates=True)
        return self.encoder.extracting(extraction)

    def switch_to(self, name: str) -> None:
        """Embed every image as the output `name`, and guess all unsettled images afresh."""
        labels = self.labels
        workspace = self.workspace
        inputs, failures = self._encoder_of(name)(self.images)
        for row, reason in failures.items():
            raise InputError(f"Cannot read {labels.catalog.ids[row]}: {reason}. Restore its file.")
        embedded = unit_rows(inputs.numpy())
        features = learning.joined([embedded], len(embedded))

        draft = workspace.draft()
        draft.summary = f"Choose the features {name}"
        draft.changes.append(ChooseFeatures(name))
        class_ids = self._settled_classes()
        settled = Settled(
            class_ids=class_ids,
            closest=np.where(class_ids == JUNK, labels.closest, class_ids),
            confidence=labels.confidence,
        )
        guesses, index = first_guesses(draft, labels, features, settled, workspace.settings)
        fitted = labels.after(workspace.store.next_action(draft.summary, draft.changes))
        fitted = fitted.with_guesses(guesses)
        if len(fitted.excluded):  # The fit knows of no rejection.
            guesses = learning.refit(index, fitted)
        settings = replace(workspace.store.settings, model=self.embedder.settings_now().model)
        fit = Fit(images=None, read_features=lambda: embedded, index=index.arrays())
        workspace.do(draft, guesses, fit=fit, also=describe(settings, workspace.store.notes))

    def _settled_classes(self) -> np.ndarray:
        """Return the class of each image that a person has spoken for, or -1, [N].

        A cluster that they named, merged or split, but in which they gave no answer, keeps its most
        typical images.
        """
        labels = self.labels
        class_ids = evidence_of(labels).labels
        for cluster in _worked_on(labels) - set(class_ids.tolist()):
            members = np.flatnonzero((labels.class_ids == cluster) & (class_ids < 0))
            class_ids[learning.by_typicality(self.workspace.index, members)[:NUM_VOUCHED]] = cluster
        return class_ids


def _worked_on(labels: Labels) -> set[int]:
    state = labels.state
    named = [class_id for class_id, each in state.classes.items() if each.name is not None]
    class_ids = [*named, *state.merged.values(), *(to for to, _ in state.moved.values())]
    return {state.home(class_id) for class_id in class_ids} - {JUNK}


def _images_of(files: ImageFiles) -> list[Any]:
    """Return every image, and refuse if one is gone or has changed."""
    images = []
    for row in tracked(range(len(files.catalog)), "Reading", len(files.catalog), "image"):
        try:
            images.append(files.source(row))
        except UnreadableImage as error:
            raise InputError(
                f"Other features need all the images, and {files.catalog.ids[row]} cannot be had: "
                f"{error}. If they have moved, say where with images=DIR."
            ) from error
    return images
