"""What can be done with a finished run from its tables, without its networks."""

import logging
from collections import Counter
from pathlib import Path

from byop_lightning.config.build import build
from byop_lightning.config.settings import Config, is_given_features
from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.outputs.export import (
    check_images_exist,
    check_links_work,
    export_clusters,
)
from byop_lightning.project.outputs.tables import read_assignments
from byop_lightning.runner.collapse import collapse_warning
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ownership import REVIEW

log = logging.getLogger(__name__)


def export_run(folder: RunFolder, config: Config) -> None:
    """Lay the clusters out as folders, in the way that `config["export"]` names."""
    with folder.locked():
        assignments = read_assignments(folder.path / "assignments.csv")
        images = _images([each.id for each in assignments], config)
        folder.check_spares_images(images)
        if config["export"] == "links":
            check_links_work(folder.path)
        export_clusters(folder.path, assignments, images, config["export"])


def _images(ids: list[str], config: Config) -> list[ImageSource]:
    paths = [Path(each) for each in ids]
    if all(path.is_absolute() for path in paths) and not is_given_features(config):
        missing = [path for path in paths if not path.is_file()]
        if missing:
            raise InputError(f"{len(missing)} of the run's images are gone, such as {missing[0]}.")
        return list(paths)
    require(
        config["data"]["_target_"] == "byop_lightning.BenchmarkDataModule"
        or is_given_features(config),
        "This run's images were not files, so only the run itself can export them.",
    )
    pool = build(config["data"], cache_dir=config["cache_dir"]).listing.unlabeled
    by_id = dict(zip(pool.ids, pool.images, strict=True))
    require(by_id.keys() >= set(ids), "The images have changed since this run was saved.")
    images = [by_id[each] for each in ids]
    check_images_exist(ids, images)
    return images


def collapse_of(folder: RunFolder) -> str | None:
    """The warning for a run whose clusters have collapsed. None without readable tables."""
    if (folder.path / REVIEW).exists():
        return None  # A person has looked, and may have merged and renumbered them.
    try:
        assignments = read_assignments(folder.path / "assignments.csv")
        num_clusters = len((folder.path / "prior.csv").read_bytes().splitlines()) - 1
    except (InputError, FileNotFoundError):
        return None
    sizes = Counter(each.cluster for each in assignments)
    return collapse_warning([sizes[each] for each in range(num_clusters)], folder.read_config())


def warn_of_collapse(folder: RunFolder) -> None:
    warning = collapse_of(folder)
    if warning:
        log.warning("%s", warning)
