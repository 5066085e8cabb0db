"""`resume=RUN_DIR`: going on with a run, or exporting one that has finished."""

import contextlib
import logging
from collections import Counter
from pathlib import Path

from byop_lightning.config.checks import check
from byop_lightning.config.instantiating import require_trusted
from byop_lightning.config.overrides import read_value
from byop_lightning.config.settings import Config
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.folders import check_spares_images
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.utils.errors import require
from byop_lightning.utils.ranks import is_torchrun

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
        node = config[parent] if parent else config
        require(name in node, f"This run has no setting {key}.")
        node[name] = read_value(key, value)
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
    from byop_lightning.metrics import has_collapsed
    from byop_lightning.runner.causes import failure_warning
    from byop_lightning.runner.logs import read_history

    if folder.holds_review:
        return None  # A person has looked, and may have merged them.
    try:
        assignments = read_table(folder.path / "assignments.csv", names=["cluster"])
        prior = read_table(folder.path / "prior.csv", names=["cluster", "estimated"])
        sizes = Counter(assignments.column(assignments.names.index("cluster")))
        clusters = prior.column(prior.names.index("cluster"))
    except ValueError:
        return None
    cluster_sizes = [sizes[cluster] for cluster in clusters]
    if not has_collapsed(cluster_sizes):
        return None
    return failure_warning(folder.read_config(), cluster_sizes, read_history(folder.path))


def warn_of_collapse(folder: RunFolder) -> None:
    warning = collapse_of(folder)
    if warning:
        log.warning("%s", warning)
