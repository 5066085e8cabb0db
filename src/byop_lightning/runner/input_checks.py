"""The checks of a job's data that training and discovery share. They come before any long work."""

from collections.abc import Callable, Sequence
from typing import Any

from byop_lightning.config.overrides import PATH_KEYS
from byop_lightning.config.settings import Config, settings_of, without
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.ranks import from_all_ranks
from byop_lightning.utils.storage import digest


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
