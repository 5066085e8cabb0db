"""Scores of a clustering: accuracy after matching, the error of its sizes, and collapse."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

# A few strays in a cluster do not put it to use.
_NEARLY_ALL = 0.995
# With five classes at a ratio of 1000, the largest still holds only 82%.
_MAX_IN_ONE = 0.95


def confusion_of(classes: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Count each pair of a true class and a column. A pair outside `shape` is left out."""
    is_counted = (classes >= 0) & (classes < shape[0]) & (columns >= 0) & (columns < shape[1])
    cells = classes[is_counted] * shape[1] + columns[is_counted]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def final_scores(choices: np.ndarray, truth: np.ndarray, num_base: int) -> dict[str, float]:
    """Score the assignments of the unlabelled images, as far as their classes are known.

    Args:
        choices: Each image's base class, or `num_base` plus its cluster, or -1 for neither.
        truth: Each image's class, numbered in the same way, or -1 if that is not known.
    """
    scores = {}
    sizes = np.bincount(truth[truth >= num_base] - num_base)
    if sizes.sum():
        # A novel image that is called a known class counts as wrong.
        shape = (len(sizes), max(1, choices.max() + 1 - num_base))
        confusion = confusion_of(truth - num_base, choices - num_base, shape)
        novel = accuracies(matched_hits(confusion, sizes), sizes, sizes)
        scores["traditional/novel_final"] = novel[""]
        scores["traditional/novel_final_macro"] = novel["_macro"]
    is_known = (truth >= 0) & (truth < num_base)
    if is_known.any():
        sizes = np.bincount(truth[is_known])
        hits = np.bincount(truth[is_known], (choices == truth)[is_known])
        known = accuracies(hits, sizes, sizes)
        scores["traditional/known_final"] = known[""]
        scores["traditional/known_final_macro"] = known["_macro"]
    is_open = is_known.any() or ((choices >= 0) & (choices < num_base)).any()
    if is_open and (truth >= 0).any():
        scores |= gcd_scores(choices, truth, num_base)
    return scores


def gcd_scores(choices: np.ndarray, truth: np.ndarray, num_base: int) -> dict[str, float]:
    """Score an open pool under one matching of all its labels to all classes, known ones too.

    The arguments are those of `final_scores`. A part without images is left out.
    """
    sizes = np.bincount(truth[truth >= 0])
    confusion = confusion_of(truth, choices, (len(sizes), max(1, choices.max() + 1)))
    hits = matched_hits(confusion, sizes)
    whole = accuracies(hits, sizes, sizes)
    scores = {"gcd/all": whole[""], "gcd/macro": whole["_macro"]}
    for name, part in [("gcd/old", slice(num_base)), ("gcd/new", slice(num_base, None))]:
        if sizes[part].sum():
            scores[name] = float(hits[part].sum() / sizes[part].sum())
    return scores


def best_matching(confusion: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """Each class's column under the best one-to-one matching, or -1 if it shares no image with it.

    Among matchings with as many correct images, the best class average wins. The correct images
    are the same under any order of the columns.

    Args:
        sizes: The images of each class, if `confusion` leaves some of them out.
    """
    matching = np.full(len(confusion), -1)
    if not confusion.any():
        return matching
    sizes = confusion.sum(axis=1) if sizes is None else sizes
    # Any tie that remains is then decided by the columns' contents, not by their numbers.
    order = np.lexsort(confusion)
    confusion = confusion[:, order]
    # Summed over a matching this stays below 1, so it never outweighs a correct image.
    tie_break = confusion / sizes.clip(1)[:, None] / (len(sizes) + 1)
    classes, columns = linear_sum_assignment(confusion + tie_break, maximize=True)
    matching[classes] = np.where(confusion[classes, columns] > 0, order[columns], -1)
    return matching


def matched_hits(confusion: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """Each class's correct images under the `best_matching`."""
    columns = best_matching(confusion, sizes)
    classes = np.flatnonzero(columns >= 0)
    hits = np.zeros(len(confusion))
    hits[classes] = confusion[classes, columns[classes]]
    return hits


def accuracies(hits: np.ndarray, sizes: np.ndarray, train_sizes: np.ndarray) -> dict[str, float]:
    """Overall, class-averaged and many / medium / few accuracy, keyed by suffix.

    Args:
        hits: The correct images of each class.
        sizes: The scored images of each class.
        train_sizes: The sizes that rank the classes. A third without images is left out.
    """
    present = sizes > 0
    scores = {"": hits.sum() / sizes.sum(), "_macro": (hits[present] / sizes[present]).mean()}
    third = len(sizes) // 3
    thirds = np.split(np.argsort(-train_sizes, kind="stable"), [third + 1, 2 * third + 1])
    for suffix, classes in zip(("_many", "_medium", "_few"), thirds, strict=True):
        if sizes[classes].sum():
            scores[suffix] = hits[classes].sum() / sizes[classes].sum()
    return {suffix: float(score) for suffix, score in scores.items()}


def clustering_scores(confusion: np.ndarray, train_sizes: np.ndarray) -> dict[str, float]:
    """`accuracies` after matching, with NMI and ARI."""
    cells = np.repeat(np.arange(confusion.size), confusion.ravel())
    classes, columns = np.unravel_index(cells, confusion.shape)
    return {
        **accuracies(matched_hits(confusion), confusion.sum(axis=1), train_sizes),
        "_nmi": min(1.0, float(normalized_mutual_info_score(classes, columns))),
        "_ari": float(adjusted_rand_score(classes, columns)),
    }


def sorted_shares(sizes: np.ndarray, length: int) -> np.ndarray:
    """Shares in descending order, padded with zeros to at least `length`."""
    shares = np.sort(sizes)[::-1] / sizes.sum()
    return np.pad(shares, (0, max(0, length - len(shares))))


def total_variation(first: np.ndarray, second: np.ndarray) -> float:
    """Between two size profiles, each sorted, so that the numbering of classes does not matter."""
    gaps = sorted_shares(first, len(second)) - sorted_shares(second, len(first))
    return float(np.abs(gaps).sum() / 2)


def prior_error(prior: np.ndarray, true_sizes: np.ndarray, cluster_sizes: np.ndarray) -> float:
    """The prior's `total_variation`, or 1 if nearly all images wrongly lie in one cluster.

    On a steep tail, such a collapse would otherwise beat most estimates.
    """
    if _is_in_one(cluster_sizes) and not _is_in_one(true_sizes):
        return 1.0
    return total_variation(prior, true_sizes)


def clusters_in_use(sizes: Sequence[float] | np.ndarray) -> int:
    """How many of the largest clusters it takes to hold nearly all images."""
    held = np.r_[0, np.sort(sizes)[::-1].cumsum()]
    return int((held < _NEARLY_ALL * held[-1]).sum())


def has_collapsed(sizes: Sequence[float] | np.ndarray) -> bool:
    """Whether half of the clusters are next to empty, or one of three or more holds the lot."""
    in_one = len(sizes) > 2 and _is_in_one(sizes)
    return bool(in_one or (len(sizes) and 2 * clusters_in_use(sizes) <= len(sizes)))


def _is_in_one(sizes: Sequence[float] | np.ndarray) -> bool:
    return max(sizes, default=0) > _MAX_IN_ONE * sum(sizes)
