"""The next batch: telling its images from the earlier ones, and giving them their first guesses.

Axes: N images of the project, M new ones, D features.
"""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.io.listing import Listing, compiled, group_in_path
from byop_lightning.io.own_columns import FOLDER, with_times
from byop_lightning.project.answers import learning
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.batches.files import ImageFiles
from byop_lightning.project.batches.first import catalog_of, junk_answers, keys_of, paths_of
from byop_lightning.project.batches.guessing import Settled, first_guesses, under_batch_prior
from byop_lightning.project.estimates.familiarity import unseen_clusters
from byop_lightning.project.store.actions import AddImages, Configure, EditImages
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.project.store.guesses import Guesses
from byop_lightning.project.store.settings import Settings
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.store.store import Fit, describe
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.blocks import check_count
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import JUNK_LABEL
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)

BATCH_MARK = re.compile(r" \(batch \d+\)$")
"""The ending of an id that an earlier image had taken."""
SAME_FEATURE = 0.999
"""Two rows of one id, whose features have this cosine, are one image that was embedded twice."""
SAME_PICTURE = 0.9995
"""A file whose bytes have changed still holds its picture if its feature has this cosine."""


def add_listing(
    workspace: Workspace,
    listing: Listing,
    embedder: Embedder,
    options: dict[str, Any],
    renames: bool = False,
) -> int:
    """Take in all that `listing` says as one action, within `changing`, and count the new images.

    Args:
        options: What the user told the reader. A way to find groups there becomes the project's.
        renames: Whether the earlier images in it take the ids and the files that they have there.
    """
    workspace.current_labels()
    draft = workspace.draft()
    files = workspace.files
    arrivals = sort_arrivals(listing, files, workspace.features, embedder)
    count = len(arrivals.new)
    log.info(
        "%s new, and %s in the project already.",
        f"{counted(count, 'image')} {'is' if count == 1 else 'are'}",
        f"{len(arrivals.known):,}",
    )
    grouping = {name: options.get(name) for name in workspace.settings.grouping}
    settings = _configure(draft, workspace.settings, embedder, grouping)
    catalog = _corrected(files, arrivals, grouping["group_pattern"], renames)
    _note_edits(draft, catalog)
    given = {"": -1, JUNK_LABEL: JUNK}
    _labels_as_answers(draft, arrivals, given)

    moved = zip(arrivals.known_rows, paths_of(arrivals.known), strict=True)
    found = {row: Path(path) for row, path in moved if path and (renames or not files.file(row))}
    notes = workspace.store.notes
    notes.skipped |= listing.skipped
    notes.passed_over = listing.passed_over.sentences()
    facts = describe(replace(workspace.store.settings, model=settings.model), notes)
    facts += workspace.place_files(found)
    if count:
        guesses, fit = _next_batch(workspace, draft, arrivals, catalog, given, settings)
        workspace.do(draft, guesses, fit=fit, also=facts)
    elif draft.changes:
        workspace.do(draft, also=facts)
    else:
        workspace.commit(facts)
    return count


@dataclass(kw_only=True)
class Arrivals:
    """A listing, divided into the images that a project has and those that it lacks.

    Attributes:
        known: The images that it has.
        known_rows: Their rows in the project.
        known_keys: A hash of each one's content now.
        new: The others, without any that could not be read.
        keys: A hash of each new image's content.
        features: The new images' features at unit length, [M, D].
    """

    known: Listing
    known_rows: list[int]
    known_keys: list[str]
    new: Listing
    keys: list[str]
    features: np.ndarray


def sort_arrivals(
    listing: Listing, files: ImageFiles, features: np.ndarray, embedder: Embedder
) -> Arrivals:
    """Find the images of `listing` that are not among a project's `files`, and embed only those.

    Args:
        features: Those of the project's images, at unit length, [N, D].
    """
    catalog = files.catalog
    if listing.features is not None:
        embedder.check_given(listing.features, features.shape[1])
    keys = keys_of(listing, known={})
    rows = _rows_by_content(listing, keys, catalog)
    if listing.features is not None:
        rows |= _rows_by_id(listing, catalog, features, taken=rows)
    positions = [position for position in range(len(listing)) if position not in rows]
    check_count(len(catalog) + len(positions), "images in the project with this batch")

    new = listing.take(positions)
    new_features = features[:0]
    if len(new) and new.features is not None:
        new_features = unit_rows(new.features)
    elif len(new):
        settings = embedder.settings
        if settings.pixel_ranges is not None:
            embedder.encoder.measure(new.images, known=settings.pixel_ranges)
        inputs, failures = embedder.inputs(new.images)
        for row in sorted(failures):
            listing.skip(new.ids[row], failures[row])
        readable = [row for row in range(len(new)) if row not in failures]
        require(readable or rows, "None of the images could be read.")
        positions = [positions[row] for row in readable]
        new = listing.take(positions)
        if readable:
            new_features = unit_rows(embedder.features(inputs[readable]))
            saved_again = _rows_saved_again(new, new_features, files, features, rows.values())
            rows |= {positions[place]: row for place, row in saved_again.items()}
            new_features = np.delete(new_features, list(saved_again), axis=0)
            positions = [position for position in positions if position not in rows]
    return Arrivals(
        known=listing.take(list(rows)),
        known_rows=list(rows.values()),
        known_keys=[keys[position] for position in rows],
        new=listing.take(positions),
        keys=[keys[position] for position in positions],
        features=new_features,
    )


def _rows_by_content(listing: Listing, keys: list[str], catalog: Catalog) -> dict[int, int]:
    """Map positions in `listing` to rows with the same content.

    A further copy counts as new. So does one under another name in another group, since it ties the
    two groups together.
    """
    has_groups = any(catalog.groups)
    free_rows = defaultdict(list)
    for row in range(len(catalog)):
        for key in catalog.hashes_of(row):
            free_rows[key].append(row)
    rows = {}
    for needs_same_name in (True, False):
        for position, key in enumerate(keys):
            name = Path(listing.ids[position]).name
            for row in [] if position in rows else free_rows.get(key, []):
                group = listing.groups[position]
                is_elsewhere = has_groups and group not in ("", catalog.groups[row])
                if Path(catalog.ids[row]).name == name or not (needs_same_name or is_elsewhere):
                    rows[position] = row
                    for each in catalog.hashes_of(row):
                        free_rows[each].remove(row)
                    break
    return rows


def _rows_saved_again(
    new: Listing,
    new_features: np.ndarray,
    files: ImageFiles,
    features: np.ndarray,
    taken: Collection[int],
) -> dict[int, int]:
    """Map positions in `new` to rows whose file they are, with other bytes and the same picture."""
    catalog = files.catalog
    rows_by_name = defaultdict(list)
    for row in sorted(set(range(len(catalog))) - set(taken)):
        rows_by_name[os.path.basename(catalog.paths[row] or "")].append(row)  # noqa: PTH119
    rows = {}
    for position, image in enumerate(new.images):
        candidates = rows_by_name[image.name] if isinstance(image, Path) else []
        for row in candidates:
            is_same = new_features[position] @ features[row] > SAME_PICTURE
            if is_same and image in list(files.places(row)):
                rows[position] = row
                candidates.remove(row)
                break
    return rows


def _rows_by_id(
    listing: Listing, catalog: Catalog, features: np.ndarray, taken: dict[int, int]
) -> dict[int, int]:
    """Map positions in `listing` to rows of the same id, whose features differ by rounding."""
    assert listing.features is not None
    taken_rows = set(taken.values())
    free_rows = {name: row for row, name in enumerate(catalog.ids) if row not in taken_rows}
    rows = {}
    for position, name in enumerate(listing.ids):
        if position not in taken and name in free_rows:
            feature = listing.features[position].astype(float)
            if feature @ features[free_rows[name]] > SAME_FEATURE * np.linalg.norm(feature):
                rows[position] = free_rows[name]
    return rows


def _configure(
    draft: Draft, before: Settings, embedder: Embedder, grouping: dict[str, Any]
) -> Settings:
    """Return the settings from this batch on, and add the undoable changes to the `draft`."""
    settings = embedder.settings_now()
    if any(grouping.values()):
        settings = replace(settings, **grouping)
    values = settings.grouping | {"pixel_ranges": settings.pixel_ranges}
    changed = {x: values[x] for x in values if json.dumps(values[x]) != json.dumps(vars(before)[x])}
    if changed:
        draft.changes.append(Configure(changed))
        draft.summary = "Change how images are grouped"
    return settings


def _corrected(
    files: ImageFiles, arrivals: Arrivals, pattern: str | None, renames: bool
) -> Catalog:
    """Return a copy of the catalogue, with what the `arrivals` say about the earlier images.

    Args:
        pattern: A new way to find groups, which also applies to the images that have none.
    """
    before = files.catalog
    catalog = before.copy()
    known = arrivals.known
    _update_columns(catalog, known, arrivals.known_rows)
    other_ids = set(catalog.ids) - {catalog.ids[row] for row in arrivals.known_rows}
    for position, row in enumerate(arrivals.known_rows):
        key = arrivals.known_keys[position]
        if isinstance(known.images[position], Path) and key not in before.hashes_of(row):
            catalog.saved_as[row] = key
        catalog.truth[row] = known.truth[position] or catalog.truth[row]
        if not before.groups[row] or known.ids[position] == before.ids[row]:
            catalog.listed_groups[row] = known.groups[position] or before.listed_groups[row]
        if renames and known.ids[position] not in other_ids:
            catalog.ids[row] = known.ids[position]
    expression = compiled(pattern)
    if expression:
        catalog.columns.grouped_by = []
        for row, group in enumerate(catalog.listed_groups):
            path = next(files.places(row), catalog.ids[row])
            catalog.listed_groups[row] = (
                group or before.groups[row] or group_in_path(path, expression)
            )
    return catalog


def _update_columns(catalog: Catalog, known: Listing, rows: list[int]) -> None:
    """Fill the empty cells of the earlier images. A table that lists the same id corrects them."""
    listed = with_times(known.columns, known.images)
    catalog.columns.fill(rows, listed)
    # A folder is named from wherever the batch starts, so another name for it is no correction.
    listed.cells.pop(FOLDER, None)
    listed.grouped_by = []
    ids = [BATCH_MARK.sub("", catalog.ids[row]) for row in rows]
    same = [place for place, name in enumerate(known.ids) if ids[place] == name]
    same_rows = [rows[place] for place in same]
    num_corrected = catalog.columns.fill(same_rows, listed.take(same), replaces=True)
    if num_corrected:
        log.info("The table corrects %s of earlier images.", counted(num_corrected, "cell"))
    num_kept = catalog.columns.fill(rows, listed)
    if num_kept:
        log.warning(
            "Copies of earlier images have other values in %s. The first ones stay.",
            counted(num_kept, "cell"),
        )


def _note_edits(draft: Draft, after: Catalog) -> None:
    """Add how the catalogue `after` differs from the project's to the `draft`."""
    before = draft.labels.catalog
    facts = {name: getattr(after, name) for name in ("ids", "truth", "listed_groups", "saved_as")}
    pairs = [(values, getattr(before, name)) for name, values in facts.items()]
    blank = [""] * len(before)
    pairs += [(x, before.columns.cells.get(name, blank)) for name, x in after.columns.cells.items()]
    differing = [(new, old) for new, old in pairs if new != old]
    rows = [row for row in range(len(before)) if any(x[row] != old[row] for x, old in differing)]
    has_new_format = after.columns.date_format != before.columns.date_format
    if rows or has_new_format or after.columns.grouped_by != before.columns.grouped_by:
        edit = EditImages(
            numbers=before.numbers[rows].tolist(),
            columns=vars(after.columns.take(rows)),
            facts={name: [values[row] for row in rows] for name, values in facts.items()},
        )
        draft.changes.append(edit)
    if rows:
        draft.summary = f"Correct the columns of {counted(len(rows), 'image')}"
    elif has_new_format:
        draft.summary = f"Read dates as {after.columns.date_format}"


def _given_class(draft: Draft, name: str, given: dict[str, int]) -> int:
    """Find or make the class of a name in the batch's labels, and remember it in `given`."""
    if name not in given:
        class_id = draft.state.find_given(name)
        given[name] = draft.new_class(name, is_cluster=False) if class_id is None else class_id
    return given[name]


def _labels_as_answers(draft: Draft, arrivals: Arrivals, given: dict[str, int]) -> None:
    """Turn the labels that earlier images have now, and did not have then, into answers."""
    labels = draft.labels
    answers = {}
    overruled = []
    given_homes = labels.state.homes(labels.catalog.given)
    for name, row in zip(arrivals.known.labels, arrivals.known_rows, strict=True):
        if not name or labels.state.given_names.get(name) == labels.catalog.given[row]:
            continue
        if labels.is_confirmed[row]:
            class_id = given.get(name, labels.state.find_given(name))
            if class_id not in (labels.answer[row], given_homes[row]):
                overruled.append(labels.catalog.ids[row])
        elif _given_class(draft, name, given) != given_homes[row]:
            answers[labels.catalog.keys[row]] = given[name]
    draft.add_answers(answers)
    if answers:
        draft.summary = f"Read {counted(len(answers), 'label')}"
        log.info("The labels of %s count as answers.", counted(len(answers), "earlier image"))
    if overruled:
        log.warning(
            "Your answers stand for %s that now came with another label, such as %s.",
            counted(len(overruled), "image"),
            overruled[0],
        )


def _next_batch(
    workspace: Workspace,
    draft: Draft,
    arrivals: Arrivals,
    catalog: Catalog,
    given: dict[str, int],
    settings: Settings,
) -> tuple[Guesses, Fit]:
    """Add the new images to the `draft` and to the corrected `catalog`, and guess their classes.

    The earlier images keep their labels. By those, a new one joins a class or starts a cluster.
    """
    new = arrivals.new
    new_given = np.array([_given_class(draft, name, given) for name in new.labels], int)
    new_given[new_given == JUNK] = -1
    earlier = workspace.preview(draft)
    number = earlier.latest_batch + 1
    arrival = AddImages(number)
    draft.changes += [arrival, *junk_answers(new, arrivals.keys)]
    draft.summary = f"Add batch {number}"

    images = catalog_of(workspace.folder.path, new, arrivals.keys, new_given, batch=number)
    taken_ids = set(catalog.ids)
    images.ids = [f"{name} (batch {number})" if name in taken_ids else name for name in new.ids]
    catalog.extend(images)
    stored = workspace.store.features(workspace.history.done)
    features = learning.joined(chain(stored, [arrivals.features]), len(catalog))
    # Merged clusters may look unlike each other, so each stays a class of its own in the fit.
    is_merged = earlier.state.homes(earlier.first.runner_up) == earlier.closest
    settled = Settled(
        class_ids=np.r_[earlier.class_ids, new_given],
        closest=np.r_[np.where(is_merged, earlier.first.runner_up, earlier.closest), new_given],
        confidence=np.r_[earlier.confidence, np.ones(len(new))],
    )
    whole = replace(earlier, catalog=catalog)
    guesses, index = first_guesses(draft, whole, features, settled, settings)
    guesses = under_batch_prior(guesses, index, earlier, catalog, settings.open_pool)
    arrival.unseen = unseen_clusters(index, guesses.best, is_new=catalog.batch == number)
    believed, belief = earlier.beliefs
    # The earlier images' guesses hold the answers already, which must not count twice.
    guesses = replace(guesses, believed=believed, belief=belief)
    fit = Fit(images=images, read_features=lambda: arrivals.features, index=index.arrays())
    return guesses, fit
