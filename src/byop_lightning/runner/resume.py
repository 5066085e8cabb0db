"""`resume=RUN_DIR`: going on with a run, or exporting one that has finished."""

import contextlib
import logging
from collections import Counter
from pathlib import Path

import yaml

from byop_lightning.config.checks import check
from byop_lightning.config.instantiating import require_trusted
from byop_lightning.config.overrides import unquoted
from byop_lightning.config.settings import Config
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.folders import check_spares_images
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import is_torchrun
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

# The settings that may change when a run moves to another machine.
_MOVABLE = (
    "devices",
    "accelerator",
    "compile",
    "cache_dir",
    "data.root",
    "checkpoint_seconds",
    "export",
)


def resume(path: Path, overrides: list[str], trust: str | None) -> None:
    folder = RunFolder(path)
    given = dict(each.partition("=")[::2] for each in overrides)

    def stored_unless_finished() -> Config | None:
        stored = folder.read_config()
        if not folder.is_finished:
            return stored
        config = _moved(stored, given)
        check(config)
        if "export" in given and config["export"]:
            export_run(folder, config["export"], trust)
        log.info("%s", folder.review_hint)
        log.info("This run has finished. Its report is %s", path / "report.html")
        warn_of_collapse(folder)
        return None

    with contextlib.ExitStack() as stack:
        if is_torchrun():
            from byop_lightning.runner.ranks import joined
            from byop_lightning.utils.ranks import from_first_rank

            stack.enter_context(joined(given.get("accelerator", "auto")))
            stored = from_first_rank(stored_unless_finished)
        else:
            stored = stored_unless_finished()
        if stored:
            require_trusted(stored, trust)
            config = _moved(stored, given) | {"overwrite": False}
            check(config)
            launch(Job(config, folder, is_resumed=True))


def _moved(config: Config, given: dict[str, str]) -> Config:
    for key, value in given.items():
        require(
            key in _MOVABLE,
            f"A resumed run keeps its {key}. Only these can change: {', '.join(_MOVABLE)}.",
        )
        parent, _, name = key.rpartition(".")
        is_path = name in ("cache_dir", "root")
        node = config[parent] if parent else config
        require(name in node, f"This run has no setting {key}.")
        try:
            node[name] = str(absolute(unquoted(value))) if is_path else yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(f"Cannot read the setting {key}={value}.") from error
    return config


def export_run(folder: RunFolder, mode: str, trust: str | None) -> None:
    """Lay the pool out as folders of `links` or of `copies`, as it is labelled now."""
    from byop_lightning.project.export.dataset import check_links_work, export_clusters
    from byop_lightning.project.project import Project, workspace_of

    workspace = workspace_of(Project.open(folder.path, trust=trust))
    with workspace.changing():
        labels = workspace.current_labels()
        files = workspace.files
        check_spares_images(
            folder, (x for row in range(len(labels.catalog)) for x in files.places(row))
        )
        if mode == "links":
            check_links_work(folder.path)
        export_clusters(labels, files, folder.path, links=mode == "links")


def collapse_of(folder: RunFolder) -> str | None:
    """Return the warning for a run whose clusters have collapsed, if its tables can be read."""
    from byop_lightning.io.tables.table import read_table
    from byop_lightning.runner.finishing import collapse_warning

    if folder.holds_review:
        return None  # A person has looked, and may have merged them.
    try:
        assignments = read_table(folder.path / "assignments.csv", names=["cluster"])
        prior = read_table(folder.path / "prior.csv", names=["cluster", "estimated"])
        sizes = Counter(assignments.column(assignments.names.index("cluster")))
        clusters = prior.column(prior.names.index("cluster"))
    except ValueError:
        return None
    return collapse_warning([sizes[cluster] for cluster in clusters], folder.read_config())


def warn_of_collapse(folder: RunFolder) -> None:
    warning = collapse_of(folder)
    if warning:
        log.warning("%s", warning)
