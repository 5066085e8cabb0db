"""Exporting a project as `train` and `val`, and saying what that leaves out."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from byop_lightning.project.export import layouts
from byop_lightning.project.export.dataset import Request, items_for, write_whole
from byop_lightning.project.export.sides import (
    GUESS_IN_VAL,
    LINKS_BOTH,
    TRAIN,
    VAL,
    Split,
    links_of,
    split_images,
)
from byop_lightning.project.export.tables import manifest_columns, write_columns
from byop_lightning.project.labels import Labels
from byop_lightning.project.store.store import note_sides
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)

MANIFEST = "manifest.csv"
LEFT_OUT = "left_out"
MAX_NAMED = 10


def export_split(workspace: Workspace, request: Request) -> None:
    """Write `train`, `val` and a manifest, within the project's `changing`."""
    assert request.split
    labels = workspace.current_labels()
    items = items_for(labels, workspace.files, request)
    earlier = workspace.store.sides()
    keys = _distinct_keys(labels.catalog.keys)
    is_answered = labels.answer >= 0
    was_val = np.array([earlier.get(key) == VAL for key in keys])
    split = split_images(
        links_of(labels.catalog, workspace.index, items, may_validate=is_answered | was_val),
        keys=keys,
        classes=labels.class_ids,
        is_answered=is_answered,
        is_wanted=np.isin(np.arange(len(keys)), [item.row for item in items]),
        earlier=earlier,
        share=request.split,
    )
    _check_split(split, items)
    sides = {key: side for key, side in zip(keys, split.sides, strict=True) if side}

    def write(draft: Path) -> None:
        _write_split(draft, labels, items, split, request.links)
        workspace.commit(note_sides(sides))

    write_whole(request.out, write)
    _tell_split(request.out, items, split)


def _distinct_keys(keys: list[str]) -> list[str]:
    """Number the further copies of an image. One may come in another group, and so is new."""
    seen: Counter[str] = Counter()
    distinct = []
    for key in keys:
        seen[key] += 1
        distinct.append(key if seen[key] == 1 else f"{key}-{seen[key]}")
    return distinct


def _exported_sides(split: Split, items: Sequence[layouts.Item]) -> list[str]:
    """Return each item's side, or `LEFT_OUT`."""
    return [LEFT_OUT if split.reasons[item.row] else split.sides[item.row] for item in items]


def _check_split(split: Split, items: Sequence[layouts.Item]) -> None:
    require(
        VAL in _exported_sides(split, items),
        "No image can go to validation. That takes a class with given or confirmed labels in two "
        "groups or images, of which one has never been exported for training. Confirm more labels "
        "in a review.",
    )


def _write_split(
    folder: Path, labels: Labels, items: Sequence[layouts.Item], split: Split, links: bool
) -> None:
    """Write both sides with the same folders, so that a class has the same number in each."""
    sides = _exported_sides(split, items)
    kept = [item for item, side in zip(items, sides, strict=True) if side != LEFT_OUT]
    names = layouts.folder_names(kept)
    files: dict[int, str] = {}
    for side in (TRAIN, VAL):
        own = [item for item in kept if split.sides[item.row] == side]
        paths = layouts.write_folders(folder / side, own, links, names)
        for item, path in zip(own, paths, strict=True):
            files[item.row] = path.relative_to(folder).as_posix()
    rows = [item.row for item in items]
    ours = {
        "exported_as": [files.get(row) for row in rows],
        "side": sides,
        "left_out_because": split.reasons[rows].tolist(),
    }
    write_columns(folder / MANIFEST, manifest_columns(labels, rows, ours))


def _tell_split(out: Path, items: Sequence[layouts.Item], split: Split) -> None:
    sides = np.array(_exported_sides(split, items))
    is_answered = np.array([item.source != "guessed" for item in items])
    log.info(
        "Wrote %s to %s, and %s to %s. Those are %s of the given and confirmed ones.",
        counted(int((sides == TRAIN).sum()), "image"),
        out / TRAIN,
        f"{(sides == VAL).sum():,}",
        out / VAL,
        f"{(sides == VAL).sum() / is_answered.sum():.0%}",
    )
    explanations = {
        GUESS_IN_VAL: "whose label is a guess, and whose group or copy is in validation",
        LINKS_BOTH: "that would link the two sides",
    }
    for reason, explanation in explanations.items():
        ids = [item.id for item in items if split.reasons[item.row] == reason]
        if ids:
            more = f"\n  and more, which {MANIFEST} lists" if len(ids) > MAX_NAMED else ""
            named = "\n  ".join(ids[:MAX_NAMED])
            log.warning(
                "Left out %s %s:\n  %s%s", counted(len(ids), "image"), explanation, named, more
            )

    labels = np.array([item.label for item in items])
    exported = set(labels[sides != LEFT_OUT].tolist())
    lacks = {
        VAL: "have too few given or confirmed labels, in groups that have never been in training",
        TRAIN: "have images only in validation",
    }
    for side, lack in lacks.items():
        lacking = sorted(exported - set(labels[sides == side].tolist()))
        if lacking:
            log.warning(
                "These classes %s: %s. Their folders in %s are empty, so that both sides number "
                "the classes alike. torchvision's ImageFolder then needs allow_empty=True.",
                lack,
                ", ".join(lacking),
                side,
            )
