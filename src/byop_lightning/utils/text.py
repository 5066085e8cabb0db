"""Users' names, as they are compared and as they are written."""

import re
import unicodedata
from typing import Any

KNOWN_PREFIX = "known_"
_FORMULA_STARTS = tuple("=+-@\t\r")


def normal_name(name: str) -> str:
    """Give one spelling to names that look alike, with split accents or no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def as_typed(cell: str) -> str:
    """Take off the apostrophe that `as_text` has put on."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def known_folder(name: str) -> str:
    """Name the folder that a run exports for a known class."""
    return KNOWN_PREFIX + re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)[:60]
