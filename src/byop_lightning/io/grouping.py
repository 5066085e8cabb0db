"""Reading which images belong together, from a table's column or from their paths."""

import logging
import re
from pathlib import Path

from byop_lightning.io.listing import Listing
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.text import counted, normal_name

log = logging.getLogger(__name__)


def compiled(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(normal_name(str(pattern)))
    except re.error as error:
        raise InputError(
            f"data.group_pattern={pattern} is no regular expression: {error}."
        ) from error


def group_in_path(path: Path | str, pattern: re.Pattern[str]) -> str:
    """Search an image's path for the `pattern`, and return its first group, or else its match.

    The path has forward slashes on any system. An image without a file goes by its id.
    """
    match = pattern.search(normal_name(path.as_posix() if isinstance(path, Path) else path))
    return (match[min(1, pattern.groups)] or "") if match else ""


def check_groups(listing: Listing, setting: str) -> None:
    """Refuse a `setting` that tells no images apart."""
    names = set(listing.groups) - {""}
    example = listing.images[0] if isinstance(listing.images[0], Path) else listing.ids[0]
    require(names, f"{setting} gives a group to none of the images, such as {example}. Check it.")
    require(
        len(set(listing.groups)) > 1,
        f"{setting} puts all images in the one group {min(names)}, such as {example}. Give what "
        "differs from group to group.",
    )


def tell_groups(listing: Listing, setting: str) -> None:
    names = set(listing.groups) - {""}
    num_alone = listing.groups.count("")
    alone = f" {counted(num_alone, 'image')} in none will count singly." if num_alone else ""
    first = f", such as {min(names)}" if names else ""
    log.info("%s gives %s%s.%s", setting, counted(len(names), "group"), first, alone)
