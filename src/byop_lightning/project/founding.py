"""The first batch of a project, from what a run has found.

Axes: N images, the labelled ones first, D features, Cb known classes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from byop_lightning.io.file_facts import with_times
from byop_lightning.io.images.decoding import UnreadableImage, content_key
from byop_lightning.io.listing import Listing
from byop_lightning.project.catalog import JUNK, Catalog, FirstGuesses
from byop_lightning.project.contents import Batch, Contents, Notes, Settings
from byop_lightning.project.state import Change
from byop_lightning.utils.labels import JUNK_LABEL, free_cluster_numbers
from byop_lightning.utils.storage import digest

if TYPE_CHECKING:
    from byop_lightning.clustering.fit_result import FitResult


@dataclass(kw_only=True)
class FoundImages:
    """A run's images, and what it chose for each.

    Attributes:
        keys: A hash of each image's content.
        class_names: The known classes.
        choices: Each image's known class, or Cb plus its cluster, [N].
        confidence: The probability that each choice is right, [N].
        read_features: Gives the features at unit length, [N, D].
    """

    listing: Listing
    keys: list[str]
    class_names: Sequence[str]
    choices: np.ndarray
    confidence: np.ndarray
    read_features: Callable[[], np.ndarray]


def first_contents(
    found: FoundImages,
    *,
    fit: "FitResult | None",
    settings: Settings,
    notes: Notes,
    num_clusters: int = 0,
    cluster_numbers: Iterable[int] | None = None,
) -> Contents:
    """Put a run's result into the form of a project. A group's id is one more than the choice.

    Args:
        fit: What `ClassDiscovery` said about junk, copies and wrong labels, if it ran.
        num_clusters: How many clusters there are at least, as trained heads may leave some empty.
        cluster_numbers: The clusters' numbers, if they are settled already.
    """
    listing = found.listing
    keys = found.keys
    class_names = found.class_names
    size = len(listing)
    groups = found.choices + 1
    is_labeled = listing.is_labeled
    is_junk = fit.fits_nothing if fit else np.zeros(size, bool)
    first = FirstGuesses(
        group=np.where(is_junk, JUNK, groups),
        confidence=np.where(is_junk, 0, found.confidence),
        closest=groups,
        original=fit.originals if fit else _first_rows(keys),
        suspects=np.array([(row, x + 1) for row, x in fit.suspects] if fit else [], int).reshape(
            -1, 2
        ),
    )
    arrays = vars(first) | (fit.index.arrays() if fit and fit.index else {})

    numbers = free_cluster_numbers(class_names) if cluster_numbers is None else cluster_numbers
    num_choices = max(int(groups.max()), len(class_names) + num_clusters)
    change = first_groups(class_names, numbers, num_choices)
    pairs = zip(keys, listing.labels, strict=True)
    change["answers"] = [[key, JUNK] for key, label in pairs if label == JUNK_LABEL]
    catalog = Catalog(
        ids=listing.ids,
        keys=keys,
        paths=paths_of(listing),
        truth=listing.truth,
        given=np.where(is_labeled, groups, -1),
        batch=np.ones(size, int),
        shot_with=listing.groups,
        columns=with_times(listing.columns, listing.images),
    )
    batch = Batch(
        size=size, change=change, read_features=found.read_features, read_arrays=lambda: arrays
    )
    has_pixels = any(isinstance(image, np.ndarray) for image in listing.images)
    return Contents(
        catalog=catalog,
        batches=[batch],
        settings=settings,
        notes=notes,
        read_pixels=(lambda: listing.images) if has_pixels else None,
    )


def first_groups(class_names: Sequence[str], numbers: Iterable[int], num_choices: int) -> Change:
    """Make a group for each known class, and one for each further choice as a cluster."""
    known = [[choice + 1, name, None] for choice, name in enumerate(class_names)]
    pairs = zip(range(len(known), num_choices), numbers, strict=False)
    return {"groups": known + [[choice + 1, None, number] for choice, number in pairs]}


def paths_of(listing: Listing) -> list[str | None]:
    """Return each image's file. That of a benchmark is decoded already, and its id is its path."""
    paths: list[str | None] = []
    for name, image in zip(listing.ids, listing.images, strict=True):
        is_decoded_file = isinstance(image, np.ndarray) and Path(name).is_absolute()
        paths.append(str(image) if isinstance(image, Path) else name if is_decoded_file else None)
    return paths


def keys_of(listing: Listing, known: Mapping[Path, str]) -> list[str]:
    """Name each image by its content or, if only its feature is at hand, by that.

    Args:
        known: The keys of files that have been read already.
    """
    keys = []
    for row, image in enumerate(listing.images):
        key = known.get(image) if isinstance(image, Path) else None
        try:
            key = key or (None if image is None else content_key(image))
        except UnreadableImage:
            key = None
        feature = listing.ids[row] if listing.features is None else listing.features[row]
        keys.append(key or digest(feature))
    return keys


def _first_rows(keys: list[str]) -> np.ndarray:
    """For each row, return the first that has its key."""
    _, first_rows, inverse_index = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[inverse_index]
