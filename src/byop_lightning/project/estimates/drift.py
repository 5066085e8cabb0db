"""Whether a batch is unlike the earlier ones.

Axes: N earlier images, M new ones, D features.
"""

import numpy as np
from scipy.stats import binom, mannwhitneyu

from byop_lightning.clustering.groups import at_least, number_groups, renumbered
from byop_lightning.clustering.neighbors import search, search_other_groups
from byop_lightning.project.labels import Labels

MAX_EARLIER = 20_000
MAX_TESTED = 2000
NEIGHBORS = 3
MIN_GROUPS = 30
FAR = 0.95
"""An image is far if its distance to the earlier images exceeds this quantile of their own."""
MAX_FAR_SHARE = 0.2
"""Flag drift if this share of a batch is far. Without drift, a twentieth is."""
MAX_AUC = 0.7
"""Also flag drift if the AUC of new against earlier neighbour distances exceeds this."""
SIGNIFICANCE = 0.001


def drift_of(labels: Labels, features: np.ndarray) -> str | None:
    """Say how the latest batch is unlike the earlier ones, or return None if it is not.

    Args:
        features: Those of all images, at unit length, [N + M, D].
    """
    catalog = labels.catalog
    random = np.random.default_rng(0)
    groups = number_groups(catalog.groups, len(catalog))
    is_original = labels.guesses.originals == np.arange(len(catalog))
    is_new = catalog.batch == labels.latest_batch
    earlier = random.permutation(np.flatnonzero(is_original & ~is_new))[:MAX_EARLIER]
    new = random.permutation(np.flatnonzero(is_original & is_new))[:MAX_TESTED]
    if len(earlier) <= NEIGHBORS or len(new) == 0:
        return None

    # An earlier image is measured without its own group, as a new one is.
    parts = at_least(MIN_GROUPS, renumbered(groups[earlier]))
    tested = np.arange(min(len(earlier), MAX_TESTED))
    usual = 1 - search_other_groups(tested, features[earlier], NEIGHBORS, parts)[1].mean(axis=1)
    found = 1 - search(features[earlier], NEIGHBORS, features[new], parts)[1].mean(axis=1)
    is_far = found > np.quantile(usual, FAR)
    rank = mannwhitneyu(found, usual).statistic / len(found) / len(usual)

    # The frames of a burst are one piece of evidence.
    singles = np.unique(at_least(NEIGHBORS**2, renumbered(groups[new])), return_index=True)[1]
    chances = [
        mannwhitneyu(found[singles], usual, alternative="greater").pvalue,
        binom.sf(is_far[singles].sum() - 1, len(singles), 1 - FAR),
    ]
    if min(chances) > SIGNIFICANCE or (is_far.mean() < MAX_FAR_SHARE and rank < MAX_AUC):
        return None
    return (
        f"Batch {labels.latest_batch} is unlike the earlier ones: {is_far.mean():.0%} of its "
        f"images lie far from all of those, where {1 - FAR:.0%} is usual. It may have new classes, "
        "or another camera or place. Earlier accuracies may not hold for it, so answer some of "
        "its questions, and check it."
    )
