"""Dividing a project's images into a training and a validation side, with no leak between them.

Two images are linked if they share a group, or are copies or near-copies. Images that are linked,
directly or through others, form a family, and a family goes to one side.

Axes: N images, L links, F families.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import gen_batches

from byop_lightning.clustering.groups import number_groups
from byop_lightning.clustering.index import NeighborIndex
from byop_lightning.clustering.neighbors import BLOCK_ENTRIES
from byop_lightning.project.export.copies import (
    Miniature,
    cropped_pairs,
    miniature_of,
    resized_pairs,
)
from byop_lightning.project.export.layouts import Item
from byop_lightning.project.store.catalog import Catalog
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.storage import digest

TRAIN = "train"
VAL = "val"
GUESS_IN_VAL = "a guess that belongs with validation images"
LINKS_BOTH = "it links images of both sides"


@dataclass(kw_only=True)
class Links:
    """What ties images together.

    Attributes:
        sets: Each is a number for every image, [N]. Images with the same number are linked.
        pairs: Further links between two rows, [L, 2].
    """

    sets: list[np.ndarray]
    pairs: np.ndarray

    def families(self, is_member: np.ndarray) -> np.ndarray:
        """Number the families that the members [N] form. Any other image is alone, [N]."""
        members = np.flatnonzero(is_member)
        pairs = [self.pairs[is_member[self.pairs].all(axis=1)]]
        for numbers in self.sets:
            _, firsts, inverse_index = np.unique(
                numbers[members], return_index=True, return_inverse=True
            )
            pairs.append(np.c_[members, members[firsts][inverse_index]])
        ends = np.concatenate(pairs).T
        graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(is_member),) * 2)
        return connected_components(graph, directed=False)[1]

    def touching(self, is_marked: np.ndarray) -> np.ndarray:
        """Mark the images that have a direct link to a marked one, [N]."""
        touches = np.zeros(len(is_marked), bool)
        for numbers in self.sets:
            touches |= np.isin(numbers, numbers[is_marked])
        for own, other in (self.pairs.T, self.pairs.T[::-1]):
            touches[own[is_marked[other]]] = True
        return touches


@dataclass(kw_only=True)
class Split:
    """Where the images go.

    Attributes:
        sides: Each image's side, or an empty string, [N]. A guess on the validation side has one,
            so that it can join validation once it is confirmed.
        reasons: Why an image is left out, or an empty string, [N].
        is_free: Whether no earlier split has settled an image's side, [N].
    """

    sides: np.ndarray
    reasons: np.ndarray
    is_free: np.ndarray


def split_images(
    links: Links,
    *,
    keys: list[str],
    classes: np.ndarray,
    is_answered: np.ndarray,
    is_wanted: np.ndarray,
    earlier: Mapping[str, str],
    share: float,
) -> Split:
    """Give each wanted image a side.

    Args:
        keys: A name for each image, which follows from its content.
        classes: Each image's class or cluster, [N].
        is_answered: Whether its label was given or confirmed, [N].
        is_wanted: Whether it is to be exported, [N].
        earlier: The sides that images have had before, by their keys.
        share: Of each class's images, the part that validation should have.
    """
    sides = np.array([earlier.get(key, "") for key in keys], object)
    was_train = sides == TRAIN
    was_val = sides == VAL
    # New features can show two earlier images to be near-copies. A model may have trained on one.
    is_bridge = was_val & links.touching(was_train)
    was_val &= ~is_bridge
    is_new = is_wanted & (sides == "")
    is_bridge |= is_new & links.touching(was_train) & links.touching(was_val)

    families = links.families((was_train | was_val | is_new) & ~is_bridge)
    has_train = np.isin(families, families[was_train])
    has_val = np.isin(families, families[was_val])
    is_bridge |= is_new & has_train & has_val
    sides[is_new & has_train & ~is_bridge] = TRAIN
    sides[is_new & has_val & ~is_bridge] = VAL

    is_free = is_new & (sides == "") & ~is_bridge
    counted = is_wanted & ~is_bridge
    chosen = _choose_for_validation(
        np.where(is_free, families, -1)[counted],
        keys=np.array(keys)[counted],
        classes=classes[counted],
        is_answered=is_answered[counted],
        is_val=(sides == VAL)[counted],
        share=share,
    )
    sides[is_free] = np.where(np.isin(families[is_free], chosen), VAL, TRAIN).tolist()
    is_guess_in_val = (sides == VAL) & ~is_answered
    reasons = np.select([is_bridge, is_guess_in_val], [LINKS_BOTH, GUESS_IN_VAL], "")
    return Split(sides=sides, reasons=np.where(is_wanted, reasons, ""), is_free=is_free)


def _choose_for_validation(
    families: np.ndarray,
    *,
    keys: np.ndarray,
    classes: np.ndarray,
    is_answered: np.ndarray,
    is_val: np.ndarray,
    share: float,
) -> list[int]:
    """Draw families with answers until each class has its `share`, as far as they reach.

    No class loses its last answered image. A family's guesses count towards the share, since they
    leave training with it. A family of -1 says that an image's side is settled.
    """
    totals = np.bincount(classes)
    answered = np.bincount(classes[is_answered], minlength=len(totals))
    wanted = np.maximum(1, share * totals)
    taken = np.bincount(classes[is_val], minlength=len(totals))
    answered_taken = np.bincount(classes[is_val & is_answered], minlength=len(totals))
    free = np.flatnonzero((families >= 0) & np.isin(families, families[is_answered]))
    # Lots come from the content, so neither the images' names nor their order matter.
    lots = [digest(key) for key in keys[free].tolist()]
    members: dict[int, list[int]] = {}
    for row in free[np.argsort(lots, kind="stable")].tolist():
        members.setdefault(int(families[row]), []).append(row)

    chosen = []

    def consider(family: int, must_fill_gap: bool) -> None:
        rows = members[family]
        present, places, sizes = np.unique(classes[rows], return_inverse=True, return_counts=True)
        answers = np.bincount(places, is_answered[rows]).astype(int)
        before = taken[present]
        gain = (before - wanted[present]) ** 2 - (before + sizes - wanted[present]) ** 2
        if must_fill_gap:
            fills_gap = ((answered_taken[present] == 0) & (answers > 0)).any()
            is_useful = fills_gap and taken.sum() + len(rows) <= (1 + share) / 2 * totals.sum()
        else:
            is_useful = (gain / totals[present]).sum() > 0
        keeps_answer = (answered_taken[present] + answers < answered[present]) | (answers == 0)
        if is_useful and keeps_answer.all():
            taken[present] += sizes
            answered_taken[present] += answers
            chosen.append(family)
            del members[family]

    for family in list(members):
        consider(family, must_fill_gap=False)
    # A class whose families are all too large takes the smallest.
    for family in sorted(members, key=lambda family: len(members[family])):
        consider(family, must_fill_gap=True)
    return chosen


def links_of(
    catalog: Catalog,
    index: NeighborIndex,
    bursts: np.ndarray,
    items: Sequence[Item],
    may_validate: np.ndarray,
    miniatures: dict[str, Miniature],
) -> Links:
    """Link groups, bursts, and copies, whether exact, near, resized or cropped.

    Args:
        bursts: A number that each image shares with its burst, named or not, [N].
        items: The images that are to be exported.
        may_validate: The images that are or may come to be on the validation side, [N]. Every leak
            has one of them at an end, so only their near-copies are searched for exactly.
        miniatures: Those made so far, by their images' keys. New ones are added.
    """
    contents = np.unique(catalog.keys, return_inverse=True)[1]
    sets = [number_groups(catalog.groups, len(catalog)), bursts, contents, index.originals]
    lacking = [item for item in items if catalog.keys[item.row] not in miniatures]
    for item in tracked(lacking, "Comparing", len(lacking), "image"):
        miniatures[catalog.keys[item.row]] = miniature_of(item)
    rows = np.array([item.row for item in items])
    own = [miniatures[catalog.keys[row]] for row in rows]
    places = np.flatnonzero(may_validate[rows])
    pairs = [_near_pairs(index, np.flatnonzero(may_validate))]
    if len(places):
        pairs.append(rows[resized_pairs(own, places)])
        pairs.append(rows[cropped_pairs(own, index.features[rows], places)])
    return Links(sets=sets, pairs=np.concatenate(pairs))


def _near_pairs(index: NeighborIndex, rows: np.ndarray) -> np.ndarray:
    """Pair each of the `rows` with its near-copies in other sets of copies, [L, 2]."""
    features = index.features
    pairs = [np.zeros((0, 2), int)]
    size = max(1, BLOCK_ENTRIES // len(features))
    for block in gen_batches(len(rows), size) if len(rows) else ():
        places, others = np.nonzero(features[rows[block]] @ features.T > 1 - index.copy_radius)
        found = np.c_[rows[block][places], others]
        pairs.append(found[index.originals[found[:, 0]] != index.originals[others]])
    return np.concatenate(pairs)
