"""What `resume` and a sweep still do for a run that has finished."""

import logging
from collections import Counter

from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.folders import check_spares_images

log = logging.getLogger(__name__)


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
    from byop_lightning.runner.collapse import collapse_warning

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
