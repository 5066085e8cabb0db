"""The first batch of a project, from what a run has found.

Axes: N images, the labelled ones first, D features, Cb known classes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from byop_lightning.io.images.decoding import UnreadableImage
from byop_lightning.io.images.keys import content_key
from byop_lightning.io.listing import Listing
from byop_lightning.io.own_columns import with_times
from byop_lightning.project.store.actions import AddImages, Answer, Change, Name
from byop_lightning.project.store.catalog import Catalog, seen_from
from byop_lightning.project.store.database import Database, set_fact
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.settings import Notes, Settings
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.store.store import Fit, Store, describe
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


class Start(NamedTuple):
    """The first action of a project, and all that is stored with it."""

    changes: list[Change]
    guesses: Guesses
    fit: Fit


def start_of(
    run: Path,
    found: FoundImages,
    result: "FitResult | None",
    num_clusters: int = 0,
    cluster_numbers: Iterable[int] | None = None,
) -> Start:
    """Put a run's result into the form of a project. A class's id is one more than the choice.

    Args:
        result: What `ClassDiscovery` said about junk, copies and wrong labels, if it ran.
        num_clusters: How many clusters there are at least, as trained heads may leave some empty.
        cluster_numbers: The clusters' numbers, if they are settled already.
    """
    listing = found.listing
    class_ids = found.choices + 1
    is_junk = result.fits_nothing if result else np.zeros(len(listing), bool)
    suspects = [(row, choice + 1) for row, choice in result.suspects] if result else []
    guesses = Guesses(
        best=np.where(is_junk, JUNK, class_ids),
        runner_up=class_ids,
        confidence=np.where(is_junk, 0, found.confidence),
        originals=result.originals if result else _first_rows(found.keys),
        suspects=np.array(suspects, int).reshape(-1, 2),
    )

    names = found.class_names
    numbers = iter(cluster_numbers or free_cluster_numbers(names))
    num_choices = max(int(class_ids.max(initial=0)), len(names) + num_clusters)
    changes: list[Change] = [AddImages(batch=1)]
    changes += [Name(choice + 1, name, None) for choice, name in enumerate(names)]
    changes += [Name(choice + 1, None, next(numbers)) for choice in range(len(names), num_choices)]
    changes += junk_answers(listing, found.keys)
    images = catalog_of(run, listing, found.keys, given=np.where(listing.is_labeled, class_ids, -1))
    index = result.index.arrays() if result and result.index else None
    return Start(
        changes, guesses, Fit(images=images, read_features=found.read_features, index=index)
    )


def create_store(
    run: Path, start: Start, settings: Settings, notes: Notes, time: str = ""
) -> Store:
    """Make a project in memory. Its database's `save` writes it into the folder `run`."""
    store = Store(Database(run, is_saved=False))
    assert start.fit.images is not None
    action = store.next_action("Start", start.changes, start.fit.images.keys, start.guesses.best)
    action = action._replace(time=time or action.time)
    facts = [*describe(settings, notes), set_fact("written", action.id)]
    store.add(action, guesses=start.guesses, fit=start.fit, also=facts)
    return store


def catalog_of(
    run: Path, listing: Listing, keys: list[str], given: np.ndarray, batch: int = 1
) -> Catalog:
    """Make the rows of a batch. The store numbers them once it takes them."""
    return Catalog(
        numbers=np.full(len(listing), -1),
        ids=listing.ids,
        keys=keys,
        paths=seen_from(run, paths_of(listing)),
        truth=listing.truth,
        given=given,
        batch=np.full(len(listing), batch),
        listed_groups=listing.groups,
        columns=with_times(listing.columns, listing.images),
    )


def junk_answers(listing: Listing, keys: list[str]) -> list[Change]:
    """An image that comes labelled as junk counts as answered."""
    junk = [key for key, label in zip(keys, listing.labels, strict=True) if label == JUNK_LABEL]
    return [Answer(dict.fromkeys(junk, JUNK))] if junk else []


def paths_of(listing: Listing) -> list[str | None]:
    """Return each image's file. A benchmark's image is decoded already, and its id is its path."""
    paths: list[str | None] = []
    for name, image in zip(listing.ids, listing.images, strict=True):
        is_decoded_file = isinstance(image, np.ndarray) and Path(name).is_absolute()
        paths.append(str(image) if isinstance(image, Path) else name if is_decoded_file else None)
    return paths


def keys_of(listing: Listing, known: Mapping[Path, str]) -> list[str]:
    """Hash each image's content or, where there is no image, its feature.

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
