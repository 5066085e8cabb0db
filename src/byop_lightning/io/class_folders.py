"""Reading each labelled image's class from the folders that it lies in."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.io.tables.table import read_table
from byop_lightning.utils.ownership import EXPORT, holds_run
from byop_lightning.utils.text import KNOWN_PREFIX, known_folder, normal_name

log = logging.getLogger(__name__)
_SPLIT = re.compile(
    r"(\w+[_ -])?(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)([_ -]?(set|data|images))?",
    re.IGNORECASE,
)


def classes_by_folder(root: Path, images: Sequence[Path]) -> dict[Path, str]:
    """Return the class of each of `images` under `root` that lies in a class's folder."""
    folders = {each: each.relative_to(root).parts for each in {path.parent for path in images}}
    inner: dict[str, set[str]] = defaultdict(set)
    for parts in filter(None, folders.values()):
        inner[parts[0]].update(parts[1:2])
    depth = int(all(map(_SPLIT.fullmatch, inner)) and any(inner.values()))
    shared = set.intersection(*inner.values()) if inner else set()
    if depth:
        log.info("The classes are the folders within %s.", ", ".join(sorted(inner)))
    elif len(shared) > 1:
        log.warning(
            "The classes are the folders in %s, such as %s, and not those within, such as %s. "
            "If that is wrong, move the classes up a level.",
            root,
            min(inner),
            min(shared),
        )
    own = {each: normal_name(parts[depth]) for each, parts in folders.items() if parts[depth:]}
    names = _exported_names(root, set(own.values()))
    own = {each: names.get(name, name) for each, name in own.items()}
    return {path: own[path.parent] for path in images if path.parent in own}


def split_folders(root: Path) -> tuple[Path, Path | None]:
    """Return the folder of training classes in `root`, and any folder of test classes."""
    folders = {each.name.casefold(): each for each in sorted(root.iterdir()) if each.is_dir()}
    train = folders.get("train") or folders.get("training")
    if train is None:
        return root, None
    names = ("test", "testing", "val", "valid", "validation")
    # A competition's test images have no classes.
    tests = (folders[name] for name in names if name in folders)
    return train, next((test for test in tests if any(map(Path.is_dir, test.iterdir()))), None)


def _exported_names(root: Path, folders: set[str]) -> dict[str, str]:
    """Map the folders that a run has exported for known classes back to the classes' names."""
    prefixed = {each for each in folders if re.match(f"{KNOWN_PREFIX}.", each)}
    is_in_run = root.name.startswith(EXPORT) and holds_run(root.parent)
    has_clusters = any(re.fullmatch(r"cluster_\d{3,}", each) for each in folders)
    # A single such name among others is the user's own.
    if not prefixed or not (is_in_run or has_clusters or len(prefixed) >= min(2, len(folders))):
        return {}
    names = {each: each.removeprefix(KNOWN_PREFIX) for each in prefixed}
    table = root.parent / "assignments.csv"
    if is_in_run and table.is_file():
        # A folder's name has lost what a file system does not take.
        assignments = read_table(table)
        place = assignments.find("known_class")
        known = set() if place is None else set(assignments.column(place))
        names |= {known_folder(name): name for name in sorted(known) if name}
    log.info("%s is a run's export, so %s is the class %s.", root, *min(names.items()))
    return names
