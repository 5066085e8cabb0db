"""Scoring a project's table against the true classes of its unlabelled images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from byop_lightning.metrics import (
    accuracies,
    confusion_of,
    final_scores,
    matched_hits,
    prior_error,
)
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.state import JUNK
from byop_lightning.utils.labels import JUNK_LABEL


@dataclass(kw_only=True)
class Comparison:
    """The pool's labels beside its truth. Known classes are numbered first in both.

    Attributes:
        choices: Each image's known class, or `num_known` plus its cluster's place, or -1 for junk.
        truth: Its true class, or -1 if that is not known.
        novel_names: The true classes that are not known ones.
    """

    choices: np.ndarray
    truth: np.ndarray
    num_known: int
    num_clusters: int
    novel_names: list[str]

    @classmethod
    def of(cls, labels: Labels) -> Self:
        state = labels.state
        pool = labels.catalog.pool
        known = [
            class_id
            for class_id in state.classes
            if class_id != JUNK and not state.is_cluster(class_id)
        ]
        numbers = np.full(state.num_classes, -1)
        numbers[known + labels.clusters] = np.arange(len(known) + len(labels.clusters))

        # A class stays right under a new name, but not once it is merged into another.
        truth = [labels.catalog.truth[row] for row in pool]
        classes = {name: int(numbers[class_id]) for name, class_id in state.given_names.items()}
        classes |= {labels.names[class_id]: int(numbers[class_id]) for class_id in known}
        novel_names = sorted(set(truth) - {"", JUNK_LABEL, *classes})
        classes |= {name: len(known) + place for place, name in enumerate(novel_names)}
        return cls(
            choices=numbers[labels.class_ids[pool]],
            truth=np.array([classes.get(name, -1) for name in truth], int),
            num_known=len(known),
            num_clusters=len(labels.clusters),
            novel_names=novel_names,
        )

    @property
    def novel_sizes(self) -> np.ndarray:
        return np.bincount(self.truth[self.truth >= self.num_known] - self.num_known)

    @property
    def confusion(self) -> np.ndarray:
        """How many images of each novel class lie in each cluster."""
        shape = (len(self.novel_names), max(1, self.num_clusters))
        return confusion_of(self.truth - self.num_known, self.choices - self.num_known, shape)

    def scores(self) -> dict[str, float]:
        """Return the scores of docs/scores.md. An image that is called junk counts as wrong."""
        scores = final_scores(self.choices, self.truth, self.num_known)
        sizes = self.novel_sizes
        if not sizes.sum():
            return scores
        is_novel = self.truth >= self.num_known
        truth = self.truth[is_novel]
        choices = self.choices[is_novel]
        novel = accuracies(matched_hits(self.confusion, sizes), sizes, sizes)
        novel["_nmi"] = min(1.0, float(normalized_mutual_info_score(truth, choices)))
        novel["_ari"] = float(adjusted_rand_score(truth, choices))
        scores |= {f"traditional/novel{suffix}": score for suffix, score in novel.items()}
        scores["traditional/one_cluster"] = float(sizes.max() / sizes.sum())
        if self.num_clusters:
            cluster_sizes = np.bincount(
                self.choices[self.choices >= self.num_known] - self.num_known
            )
            scores["prior/tv"] = prior_error(cluster_sizes, sizes, cluster_sizes)
        return scores
