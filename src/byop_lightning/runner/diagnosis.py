"""A trained run's results by head and by class, for its report, its files and its loggers.

Axes: N unlabelled training images, Cb base classes, Cn clusters.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.figure import Figure

from byop_lightning.clustering.fit_result import FitResult
from byop_lightning.metrics import best_matching, confusion_of, final_scores, prior_error
from byop_lightning.project.export.tables import Columns, write_columns
from byop_lightning.project.report import figures
from byop_lightning.project.report.files import Writers
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.evaluation import Outcome
from byop_lightning.utils.history import Row

MIN_MERGED_SHARE = 0.4
"""Classes count as merged if one cluster holds at least this share of each."""
MAX_MERGES_NAMED = 3


@dataclass
class Diagnosis:
    """Sets what a run found beside the true classes, if there are any.

    Attributes:
        fit: What `ClassDiscovery` found in these images, if it ran.
    """

    data: DiscoveryDataModule
    outcome: Outcome
    fit: FitResult | None = None

    @cached_property
    def choices(self) -> np.ndarray:
        """Each unlabelled image's base class, or Cb plus its cluster, [N]."""
        if self.fit and self.fit.is_final:
            return self.fit.closest_labels[self.data.num_labeled :]
        return self.outcome.choices

    @cached_property
    def cluster_sizes(self) -> np.ndarray:
        is_final = self.fit and self.fit.is_final
        num_columns = 0 if is_final else len(self.outcome.numbering)
        return np.bincount(self.choices, minlength=num_columns)[self.data.num_base :]

    @cached_property
    def prior(self) -> np.ndarray:
        """Each cluster's estimated share. The largest cluster has the largest share, [Cn]."""
        if self.fit and self.fit.is_final:
            return self.cluster_sizes / max(1, self.cluster_sizes.sum())
        return self.outcome.estimated_prior

    @cached_property
    def confusion(self) -> np.ndarray:
        """How many unlabelled images of each novel class lie in each cluster."""
        split = self.data.num_base
        shape = (len(self.data.novel_sizes), len(self.cluster_sizes))
        return confusion_of(self.data.truth - split, self.choices - split, shape)

    def scores(self) -> dict[str, float]:
        """Return the run's final scores, by the paper's protocol, in which no image is junk."""
        data = self.data
        scores = self.outcome.scores | final_scores(self.choices, data.truth, data.num_base)
        if "prior/tv" in scores:
            estimate = self.outcome.estimated_prior
            scores["prior/tv"] = prior_error(estimate, data.novel_sizes, self.cluster_sizes)
        return scores

    @cached_property
    def by_class(self) -> Columns:
        """A row for each base class and then each novel class. Empty without a truth."""
        data = self.data
        sizes = data.novel_sizes
        if not sizes.sum():
            return {}
        clusters = best_matching(self.confusion, sizes)
        # A class without a match picks the last column, which is empty.
        hits = np.pad(self.confusion, [(0, 0), (0, 1)])[np.arange(len(sizes)), clusters]
        of_novel = {
            "cluster": [cluster if cluster >= 0 else None for cluster in clusters.tolist()],
            "accuracy": (hits / sizes).tolist(),
            "purity": (hits / np.r_[self.cluster_sizes, 0][clusters].clip(1)).tolist(),
            "true_share": (sizes / sizes.sum()).tolist(),
            "estimated_share": np.r_[self.prior, 0][clusters].tolist(),
        }
        columns: Columns = {
            "class": [*data.base_names, *data.novel_names],
            "kind": ["base"] * data.num_base + ["novel"] * len(sizes),
            "images": [*data.base_sizes.tolist(), *sizes.tolist()],
            **{name: [None] * data.num_base + values for name, values in of_novel.items()},
        }
        if self.outcome.test_confusion is not None:
            columns["test_accuracy"] = _test_accuracies(self.outcome.test_confusion, data.num_base)
        return columns

    def merged_classes(self) -> list[str]:
        """Describe the clusters that hold much of several classes, the most costly first."""
        shares = self.confusion / self.data.novel_sizes[:, None]
        merged = np.where(shares >= MIN_MERGED_SHARE, self.confusion, 0)
        losses = merged.sum(axis=0) - merged.max(axis=0, initial=0)
        sentences = []
        for cluster in np.argsort(-losses, kind="stable")[: np.count_nonzero(losses)]:
            parts = [
                f'{shares[row, cluster]:.0%} of "{self.data.novel_names[row]}"'
                for row in np.flatnonzero(merged[:, cluster])
            ]
            sentences.append(
                f"{len(parts)} classes are merged in cluster_{cluster:03d}, which holds "
                f"{', '.join(parts[:-1])} and {parts[-1]}."
            )
        if len(sentences) > MAX_MERGES_NAMED:
            sentences[MAX_MERGES_NAMED:] = [f"{len(sentences)} clusters hold merged classes."]
        return sentences

    def files(self) -> Writers:
        tables = {"scores_by_head.csv": self.outcome.by_head, "scores_by_class.csv": self.by_class}
        counts = self.outcome.test_confusion
        if counts is not None:
            split = self.data.num_base
            names = [f"base: {name}" for name in self.data.base_names]
            names += [f"cluster_{number:03d}" for number in range(counts.shape[1] - split)]
            columns = dict(zip(names, counts.T.tolist(), strict=True))
            classes = [*self.data.base_names, *self.data.novel_names]
            tables["test_confusion.csv"] = {"class": classes} | columns
        return {
            name: partial(write_columns, columns=columns)
            for name, columns in tables.items()
            if columns
        }

    def numbers(self) -> Row:
        """Return the tables as numbers for a logger, each keyed by its row."""
        numbers = self.outcome.head_numbers()
        for name in ("accuracy", "test_accuracy", "true_share", "estimated_share"):
            for row, value in enumerate(self.by_class.get(name, [])):
                if value is not None:
                    numbers[f"by_class/{name}_{row}"] = value
        return numbers

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures, by their keys in a logger."""
        data = self.data
        drawn = {}
        if self.by_class:
            of_novel = {name: values[data.num_base :] for name, values in self.by_class.items()}
            drawn["prior/by_class"] = figures.prior_by_class(
                names=of_novel["class"],
                true=of_novel["true_share"],
                estimated=of_novel["estimated_share"],
                purity=of_novel["purity"],
            )
            drawn["by_class/bars"] = figures.accuracy_by_class(
                names=self.by_class["class"],
                num_base=data.num_base,
                on_pool=self.by_class["accuracy"],
                on_test=self.by_class.get("test_accuracy"),
            )
        if self.outcome.test_confusion is not None:
            counts = self.outcome.test_confusion
            drawn["confusion/test"] = figures.confusion(
                counts,
                names=[*data.base_names, *data.novel_names],
                numbers=range(counts.shape[1] - data.num_base),
                num_base=data.num_base,
            )
        return drawn


def _test_accuracies(confusion: np.ndarray, num_base: int) -> list[float | None]:
    """Score each class of the test set. A novel class can be matched only to a cluster."""
    clusters = best_matching(confusion[num_base:, num_base:])
    columns = np.r_[:num_base, np.where(clusters < 0, -1, num_base + clusters)]
    hits = np.where(columns < 0, 0, confusion[np.arange(len(confusion)), columns])
    sizes = confusion.sum(axis=1)
    return [float(hit / size) if size else None for hit, size in zip(hits, sizes, strict=True)]
