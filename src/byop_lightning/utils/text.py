"""Users' names, as they are compared and as they are written."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

KNOWN_PREFIX = "known_"
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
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


def safe_file_name(text: str) -> str:
    """Turn `text` into a name that every file system takes."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", text) or "_"
    name = name.encode(errors="replace")[:200].decode(errors="ignore")
    return f"_{name}" if _RESERVED_ON_WINDOWS.fullmatch(name) else name


def printable(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which no table could hold."""
    return text.encode(errors="backslashreplace").decode()


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Write a count with its noun, such as "1 image" or "2,000 images"."""
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """List up to `limit` of `items`, and count the rest."""
    rest = f", and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def known_folder(name: str) -> str:
    """Name the folder that a run exports for a known class."""
    return safe_file_name(KNOWN_PREFIX + name)


def in_words(seconds: float) -> str:
    """Give a time in seconds, minutes or hours, as suits its length."""
    if seconds < 120:
        return f"{max(2, seconds):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
