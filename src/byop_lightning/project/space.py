"""The images' features, and all in a review that is worked out from them.

Axes: N images, D features, G groups by their id.
"""

from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.ivf import nearest_of_each
from byop_lightning.clustering.kmeans import k_means
from byop_lightning.clustering.learner import NEIGHBORS, Beliefs, Learner
from byop_lightning.clustering.neighbors import centered
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.project.collection import JUNK, Collection
from byop_lightning.project.labels import Guessed, Labels
from byop_lightning.project.store import Store
from byop_lightning.utils.errors import require

QUESTIONS = 50
SPLIT_SAMPLE = 5000


class Space:
    """Orders, compares, splits and refits by the unit vectors `features` [N, D]."""

    def __init__(self, images: Collection, features: np.ndarray) -> None:
        self.images = images
        self.features = features
        self.points = centered(features @ fit_whitening(features, images.given))
        self.nearest: np.ndarray | None = None

    def prepare(self, store: Store | None, may_write: bool) -> None:
        """Find the neighbours, which is slow for a large collection, unless `store` has them."""
        stored = store and store.load("nearest")
        if stored:
            self.nearest = stored["nearest"]
        elif self.nearest is None:
            distinct = self.points[np.unique(self.images.original)]
            self.nearest = nearest_of_each(distinct, NEIGHBORS).astype(np.int32)
            if store and may_write:
                store.save("nearest", {"nearest": self.nearest})

    @cached_property
    def _learner(self) -> Learner:
        assert self.nearest is not None
        rows, places = np.unique(self.images.original, return_inverse=True)
        return Learner(self.points[rows], self.nearest, places)

    def refit(self, labels: Labels, is_untouched: bool) -> Guessed:
        """Guess again from all answers, and choose the next questions. Call `prepare` first."""
        is_nameless = np.zeros(labels.count, bool)
        is_nameless[[g for g, each in labels.state.groups.items() if each.name is None]] = True
        is_nameless[labels.answer[labels.answer >= 0]] = False  # Someone has stood by those.
        beliefs = Beliefs(labels.belief, labels.strength)
        beliefs = beliefs.named_by(np.where(labels.is_asked, labels.answer, -1), is_nameless)
        guesses = self._learner.guess(
            labels.answer, labels.count, beliefs, labels.excluded.tolist()
        )

        places = self._learner.places
        batch = self.images.batch
        is_open = ~np.isin(places, places[labels.answer >= 0])
        questions = self._learner.suggest(guesses, QUESTIONS, is_open & (batch == batch.max()))
        choices = guesses.choices
        confidence = guesses.confidence
        if is_untouched:
            choices = np.c_[labels.belief, self.images.closest, choices]
            confidence = labels.strength
        serial = np.array(labels.serial)
        return Guessed(serial, labels.belief, choices.astype(np.int32), confidence, questions)

    def by_typicality(self, rows: np.ndarray) -> np.ndarray:
        """Order `rows` from the nearest to their centre to the furthest."""
        points = self.points[rows]
        return rows[np.argsort(-points @ points.sum(axis=0), kind="stable")]

    def likely_merges(self, labels: Labels, count: int) -> list[tuple[int, int]]:
        """List the pairs of groups whose centres are nearest, of which the first is a cluster."""
        members = one_hot(labels.group, labels.count)
        sizes = members.sum(axis=0)
        centers = normalize(members.T @ self.points)
        groups = np.flatnonzero(sizes[1:]) + 1
        state = labels.state
        facts = [state.groups[each] for each in groups.tolist()]
        has_name = np.array([each.name is not None for each in facts], np.bool_)
        is_cluster = np.array([each.number is not None for each in facts], np.bool_)
        # The first of a pair joins the second, so it is the one with less to lose.
        order = np.lexsort((sizes[groups], has_name, ~is_cluster))
        groups = groups[order]
        is_cluster = is_cluster[order]
        firsts, seconds = np.nonzero(np.triu(np.tile(is_cluster[:, None], len(groups)), k=1))
        likeness = (centers[groups] @ centers[groups].T)[firsts, seconds]
        apart = {frozenset(map(state.home, pair)) for pair in state.apart}
        best = np.argsort(-likeness, kind="stable")[: count + len(apart)]
        pairs = zip(groups[firsts[best]].tolist(), groups[seconds[best]].tolist(), strict=True)
        return [pair for pair in pairs if frozenset(pair) not in apart][:count]

    def split(self, labels: Labels, group: int, count: int) -> list[np.ndarray]:
        """Divide the guessed rows of `group`. The first part is where most of its answers lie."""
        rows = np.flatnonzero(labels.group == group)
        is_guessed = labels.answer[rows] < 0
        require(group != JUNK, "The junk cannot be split. Move its images to a class.")
        require(is_guessed.sum() >= count, "Too few unchecked images are left to split.")
        sample = self.points[rows[:: 1 + len(rows) // SPLIT_SAMPLE]]
        centers = normalize(one_hot(k_means(sample, count, seed=0)).T @ sample)
        parts = (self.points[rows] @ centers.T).argmax(axis=1)
        order = np.lexsort((-np.bincount(parts), -np.bincount(parts, ~is_guessed)))
        first, *others = (self.by_typicality(rows[(parts == each) & is_guessed]) for each in order)
        others = [each for each in others if len(each)]
        require(others, "The unchecked images are too alike to split.")
        return [first, *others]
