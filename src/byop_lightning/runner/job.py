"""One run that is about to start, and the checks of its data that come before any long work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from byop_lightning.config.checks import check
from byop_lightning.config.composing import Composed, compose_all
from byop_lightning.config.effects import ignored_keys
from byop_lightning.config.instantiating import packages_in
from byop_lightning.config.overrides import PATH_KEYS, expand, is_for_hydra, key_of
from byop_lightning.config.settings import Config, settings_of, without
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.folders import first_unfinished, folder_for
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import from_all_ranks
from byop_lightning.utils.storage import absolute, digest

_HYDRA_KEYS_OF_ONE_RUN = ("hydra.searchpath", "hydra.mode", "hydra.run.dir")


@dataclass
class Job:
    """A config and the folder that its run goes to.

    Attributes:
        replaces_run: The folder holds a run, which stays until this one's input is checked.
        group: The sweep that it belongs to.
        images: Arguments of the data module that a config cannot hold.
        ignored: The keys that the user set to no effect.
    """

    config: Config
    folder: RunFolder
    is_resumed: bool = False
    replaces_run: bool = False
    group: str | None = None
    images: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    @property
    def trusted_packages(self) -> str:
        """The packages whose classes this job's own config names, separated by commas."""
        return packages_in(self.config)

    @classmethod
    def of(
        cls,
        overrides: Sequence[str],
        run_dir: Path | None = None,
        config_dir: Path | None = None,
        composed: Composed | None = None,
    ) -> "Job":
        """Make the job of some `overrides`, which the caller may have `composed` already."""
        axes = expand(overrides, config_dir)
        for axis in axes:
            require(len(axis) == 1, f"{key_of(axis[0])} has several values. Add -m.")
        overrides = [axis[0] for axis in axes]
        composed = composed or compose_all(overrides, config_dir)
        config = composed.config
        check(config)
        ignored = ignored_keys(overrides, composed)
        ignored += [key_of(each) for each in overrides if is_for_hydra(each)]
        ignored = [key for key in ignored if key not in _HYDRA_KEYS_OF_ONE_RUN]
        run_dir = run_dir or composed.hydra.run_dir
        if run_dir:
            return cls(config, RunFolder(run_dir), ignored=ignored)
        folder = folder_for(config, overrides, absolute("outputs"))
        return cls(
            config, folder if config["overwrite"] else first_unfinished(folder), ignored=ignored
        )


def outline_of(config: Config, labels: Any, num_unlabeled: int) -> str:
    """Hash what all ranks must share, wherever their machines keep the files."""
    settings = settings_of(without(config, [*PATH_KEYS, "model.name", "backbone.name"]))
    return digest(settings, labels, num_unlabeled)


def check_images_exist(ids: Sequence[str], images: Any) -> None:
    """Refuse to export rows that are features alone."""
    missing = [name for name, image in zip(ids, images, strict=True) if image is None]
    if missing:
        raise InputError(
            f"export needs the image files, and {len(missing)} rows have none, such as "
            f"{missing[0]}. Give their paths in data.labels, and their folder as data.images."
        )


def check_num_novel(count: int | None, num_images: int) -> None:
    require(
        count is None or count <= num_images,
        f"num_novel={count} is more classes than the {num_images} unlabelled images. Lower it.",
    )


def require_alike(compute: Callable[[], str], what: str) -> str:
    """Return the hash that `compute` gives, which must be the same on all ranks."""
    hashes = from_all_ranks(compute)
    require(
        len(set(hashes)) == 1,
        f"The ranks differ in {what}. Give every machine the same command and the same data.",
    )
    return hashes[0]
