"""A review as the plain result from which a run's tables and report are made."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize
from tabulate import tabulate

from byop_lightning.clustering.graph import one_hot
from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.project.check import estimates_of
from byop_lightning.project.collection import JUNK, Collection
from byop_lightning.project.labels import Labels
from byop_lightning.project.outputs.result import Checked, Doubts, Result

LABELS_SHOWN = 20


def numbering_of(labels: Labels) -> tuple[np.ndarray, list[str], dict[int, str]]:
    """Return each group's choice as a `Result` has it, the known names, and the clusters' names.

    Junk has no choice of its own, and gets the first.
    """
    state = labels.state
    known = [group for group, each in sorted(state.groups.items()) if each.number is None][1:]
    choices = np.zeros(labels.count, int)
    choices[known] = range(len(known))
    cluster_names = dict[int, str]()
    for group, (name, number) in state.groups.items():
        if number is not None:
            choices[group] = len(known) + number
            cluster_names |= {number: name} if name else {}
    return choices, [state.groups[group].label for group in known], cluster_names


def result_of(
    images: Collection, labels: Labels, features: np.ndarray, sources: Sequence[ImageSource | None]
) -> Result:
    """Describe the images as they are labelled now. How the run trained is left out."""
    numbering, known_names, cluster_names = numbering_of(labels)
    split = int((images.given >= 0).sum())
    count = len(known_names)
    choices = numbering[labels.closest]
    sizes = np.bincount(choices[split:])[count:]
    is_known = (choices < count) & (labels.group != JUNK)
    members = one_hot(np.where(is_known, choices, -1), count + 1)
    # A given label may be the name of a cluster of an earlier run.
    given = np.where(numbering[images.given[:split]] < count, numbering[images.given[:split]], -1)
    suspects = np.flatnonzero((images.likelier >= 0) & ~labels.is_confirmed)
    pairs = zip(suspects.tolist(), numbering[images.likelier[suspects]].tolist(), strict=True)
    return Result(
        ids=images.ids[split:],
        images=sources[split:],
        features=features[split:],
        choices=choices[split:],
        confidences=labels.confidence[split:],
        doubts=Doubts(
            labels.group[split:] == JUNK,
            images.original,
            [(row, likelier) for row, likelier in pairs if likelier < count and given[row] >= 0],
        ),
        labeled_ids=images.ids[:split],
        labeled_images=sources[:split],
        labeled_classes=given,
        known_names=known_names,
        known_centers=normalize(members.T @ features)[:count],
        estimated_prior=sizes / max(1, sizes.sum()),
        cluster_names=cluster_names,
        is_confirmed=labels.is_confirmed[split:],
        checked=_checked(labels),
    )


def batch_text(images: Collection, labels: Labels) -> str:
    """Count the commonest labels of the latest batch, beside those of the earlier ones."""
    pool = images.pool
    is_latest = images.batch[pool] == images.batch.max()
    earlier, latest = (
        np.bincount(labels.group[pool[part]], None, labels.count)
        for part in (~is_latest, is_latest)
    )
    order = np.argsort(-latest, kind="stable")[: min(LABELS_SHOWN, np.count_nonzero(latest))]
    rows = [(labels.state.groups[each].label, latest[each], earlier[each]) for each in order]
    headers = ["Label", f"Batch {images.batch.max()}", "Earlier"]
    return (
        f"{tabulate(rows, headers, disable_numparse=[0])}\n\ncounts.csv has every label and batch."
    )


def _checked(labels: Labels) -> Checked | None:
    found = estimates_of(labels.state)
    if found is None:
        return None
    ordered = sorted(found.shares.items(), key=lambda entry: -entry[1].value)
    shares = [(labels.state.groups[group].label, share) for group, share in ordered]
    return Checked(found.size, found.accuracy, shares)
