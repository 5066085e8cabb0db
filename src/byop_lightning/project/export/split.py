"""Exporting a project as `train` and `val`, and saying what that leaves out."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from byop_lightning.project.export import layouts
from byop_lightning.project.export.dataset import Request, items_for, write_whole
from byop_lightning.project.export.planning import SplitPlan, plan_of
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


def plan_split(workspace: Workspace, share: float, guessed: bool, afresh: bool) -> SplitPlan:
    """Work out a split, and write nothing."""
    labels = workspace.current_labels()
    items = items_for(labels, workspace.files, guessed=guessed, skip_missing=False)
    split = _split_of(workspace, labels, items, share, {} if afresh else workspace.store.sides())
    return plan_of(labels, split, _is_among(items, labels), share)


def export_split(workspace: Workspace, request: Request) -> None:
    """Write `train`, `val`, a manifest and a README, and have the project remember the sides."""
    assert request.split
    labels = workspace.current_labels()
    items = items_for(labels, workspace.files, request.guessed, request.skip_missing)
    earlier = workspace.store.sides()
    split = _split_of(workspace, labels, items, request.split, {} if request.afresh else earlier)
    _check_split(split, items)
    keys = _distinct_keys(labels.catalog.keys)
    sides = {key: side for key, side in zip(keys, split.sides, strict=True) if side}

    def write(draft: Path) -> None:
        _write_split(draft, labels, items, split, request.links)
        with workspace.changing():
            require(
                workspace.store.sides() == earlier, "Another split was made meanwhile. Try again."
            )
            workspace.commit(note_sides(sides, replaces=request.afresh))

    write_whole(request.out, write)
    if request.afresh and earlier:
        log.warning("A model that was trained on an earlier split must not be scored on this val.")
    _tell_split(request.out, items, split)
    if workspace.bursts.notice:
        log.info("%s", workspace.bursts.notice)
    plan = plan_of(labels, split, _is_among(items, labels), request.split)
    if plan.to_confirm:
        log.warning(
            "%s would give val its share and its classes. The review's page asks for them. Then "
            "export with afresh=true, since this split has settled their sides.",
            counted(len(plan.to_confirm), "more answer"),
        )


def _split_of(
    workspace: Workspace,
    labels: Labels,
    items: Sequence[layouts.Item],
    share: float,
    earlier: dict[str, str],
) -> Split:
    keys = _distinct_keys(labels.catalog.keys)
    is_answered = labels.answer >= 0
    may_validate = is_answered | np.array([earlier.get(key) == VAL for key in keys])
    return split_images(
        links_of(
            labels.catalog,
            workspace.index,
            workspace.bursts.found,
            items,
            may_validate,
            workspace.miniatures,
        ),
        keys=keys,
        classes=labels.class_ids,
        is_answered=is_answered,
        is_wanted=_is_among(items, labels),
        earlier=earlier,
        share=share,
    )


def _is_among(items: Sequence[layouts.Item], labels: Labels) -> np.ndarray:
    return np.isin(np.arange(len(labels.catalog)), [item.row for item in items])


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
        "in a review, or add afresh=true.",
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
    shutil.copyfile(Path(__file__).with_name("split_readme.md"), folder / "README.md")


def _tell_split(out: Path, items: Sequence[layouts.Item], split: Split) -> None:
    sides = np.array(_exported_sides(split, items))
    log.info(
        "Wrote %s to %s, and %s to %s. That is %s of them.",
        counted(int((sides == TRAIN).sum()), "image"),
        out / TRAIN,
        f"{(sides == VAL).sum():,}",
        out / VAL,
        f"{(sides == VAL).sum() / (sides != LEFT_OUT).sum():.0%}",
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
                "the classes alike. README.md has the lines that load them.",
                lack,
                ", ".join(lacking),
                side,
            )
