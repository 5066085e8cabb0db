"""`resume=RUN_DIR`: going on with a run, or exporting one that has finished."""

import contextlib
import logging
from pathlib import Path

import yaml

from byop_lightning.config.checks import check
from byop_lightning.config.instantiating import require_trusted
from byop_lightning.config.overrides import unquoted
from byop_lightning.config.settings import Config
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.finished import export_run, warn_of_collapse
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import is_torchrun
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)
# These may change when a run moves to another machine.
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
