"""The figures that follow from a table of labels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from byop_lightning.project.export import tables
from byop_lightning.project.labels import Labels
from byop_lightning.utils.history import Row

if TYPE_CHECKING:
    from byop_lightning.project.estimates.scores import Comparison


@dataclass(kw_only=True)
class Results:
    """A table of labels, with what a run that has just trained adds to it.

    Attributes:
        history: A row for each epoch.
        trained_shares: The prior that training estimated, by class.
        trained_scores: The scores of the last epoch.
    """

    labels: Labels
    history: list[Row] = field(default_factory=list)
    trained_shares: dict[int, float] | None = None
    trained_scores: dict[str, float] | None = None

    @cached_property
    def comparison(self) -> "Comparison | None":
        """The labels beside the truth, if there is one."""
        if not any(self.labels.catalog.truth):
            return None
        from byop_lightning.project.estimates.scores import Comparison

        return Comparison.of(self.labels)

    @cached_property
    def scores(self) -> dict[str, float]:
        if self.trained_scores is not None:
            return self.trained_scores
        return self.comparison.scores() if self.comparison else {}

    @cached_property
    def shares(self) -> dict[int, float]:
        """Each cluster's estimated share, by its class."""
        if self.trained_shares is not None:
            return self.trained_shares
        return tables.cluster_shares(self.labels)

    @cached_property
    def true_shares(self) -> np.ndarray:
        """The novel classes' true shares, descending. It is empty without a truth."""
        sizes = self.comparison.novel_sizes if self.comparison else np.zeros(0)
        return np.sort(sizes)[::-1] / max(1, sizes.sum())
