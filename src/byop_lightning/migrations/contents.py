"""Bringing a `project.json` that an earlier release stored up to date."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from byop_lightning.utils.errors import require
from byop_lightning.utils.extraction import Extraction

FORMAT_VERSION = 3


def migrated(record: dict[str, Any], file: Path) -> dict[str, Any]:
    """Return the `record` in `file` in today's version."""
    version = record["format_version"]
    require(
        version <= FORMAT_VERSION,
        f"{file} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade byop-lightning.",
    )
    model = record["settings"]["model"]
    if version == 1 and model:
        model["extraction"] = asdict(Extraction())
    if version <= 2:
        record["catalog"]["columns"] = {"size": len(record["catalog"]["ids"])}
        record["sides"] = {}
    return record
