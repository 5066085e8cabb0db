"""Reading the user's columns of dates, as people, cameras and spreadsheets write them."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)

CLEAR_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y:%m:%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d%b%Y"),
    *("%b %d %Y", "%B %d %Y"),
)
DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
YEARS = (1800, 2200)
"""Eight digits outside these years are a number, and no date."""
NO_TIME = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "-", "?", "unknown"}
NUM_TRIED = 50
"""A column is recognised by this many of its distinct cells."""
_DATE_AND_CLOCK = r"^(.*?)(?:[ T_]+(\d\d?:\d\d[\d:.]*(?: ?[APap][Mm])?) ?(?:Z|UTC|[-+][\d:]+)?)?$"
_DATE_NAME = re.compile(r"((object|sample|sampling|capture|event)[ _]?)?(date|datetime|timestamp)")


class Times(NamedTuple):
    """What each distinct cell of a column says. A missing part is NaT."""

    days: pd.Series
    clocks: pd.Series
    """The time since midnight, by the place's own clock."""


def holds_dates(columns: OwnColumns, name: str) -> bool:
    """Whether a column is meant to hold dates, even if some of its cells are none."""
    cells = _filled(columns.cells[name])
    if cells and _DATE_NAME.fullmatch(name.casefold()):
        return True
    tried = [cell for cell in cells[:: 1 + len(cells) // NUM_TRIED] if len(cell) > 5]
    if not any(character.isdigit() for cell in tried for character in cell):
        return False
    formats = [*filter(None, [columns.date_format]), *CLEAR_DATES, *DAY_FIRST, *MONTH_FIRST]
    return _times(tried, formats).days.count() > min(len(cells), NUM_TRIED) / 2


def read_times(columns: OwnColumns, name: str) -> Times:
    """Read a column of dates. Refuse a cell that is none, or whose month could be its day."""
    cells = _filled(columns.cells[name])
    orders = [[columns.date_format]] if columns.date_format else [DAY_FIRST, MONTH_FIRST]
    readings = [_times(cells, [*order, *CLEAR_DATES]) for order in orders]
    whole = [times for times in readings if times.days.notna().all()]
    if not whole:
        days = max((times.days for times in readings), key=pd.Series.count)
        raise InputError(
            f"In the column {name}, {days.index[days.isna()][0]} is no date, or is of another form "
            "than the rest. Correct or empty that cell, or name the form, as in "
            "data.date_format=%d/%m/%Y, and add the table again."
        )
    unclear = whole[0].days.index[whole[0].days != whole[-1].days]
    require(
        unclear.empty,
        f"In the column {name}, {min(unclear, default='')} may have the day or the month first. To "
        "count by it, add the table with data.date_format=%d/%m/%Y or data.date_format=%m/%d/%Y.",
    )
    return whole[0]


def clocks_of(columns: OwnColumns, name: str) -> pd.Series:
    """Return each row's time of day: from its date, or else from the `time` beside a `date`."""
    clocks = read_times(columns, name).clocks.reindex(columns.cells[name])
    beside = columns.find(re.sub("date", "time", name, flags=re.IGNORECASE))
    if beside in (None, name) or clocks.count():
        return clocks
    assert beside
    cells = _filled(columns.cells[beside])
    # EcoTaxa writes HHMM or HHMMSS, whose leading zeros a spreadsheet drops.
    width = 4 if max(map(len, cells), default=0) <= 4 else 6
    padded = pd.Series([x.zfill(width) if x.isdigit() else x for x in cells], cells, dtype=object)
    found = _clocks(padded, [*CLOCKS, "%H%M" if width == 4 else "%H%M%S"])
    odd = found.index[found.isna()]
    require(odd.empty, f"In the column {beside}, {min(odd, default='')} is no time of day.")
    return found.reindex(columns.cells[beside])


def check_dates(columns: OwnColumns, date_format: str | None) -> None:
    """Give a table's columns their `date_format`, and say now which dates cannot be counted by."""
    if date_format:
        filled = [_filled(cells)[:NUM_TRIED] for cells in columns.cells.values()]
        require(
            "%" in date_format and any(_times(x, [date_format]).days.count() for x in filled),
            f"data.date_format={date_format} fits no column. It takes codes as in %d/%m/%Y.",
        )
        columns.date_format = date_format
    for name in columns.cells:
        try:
            if holds_dates(columns, name):
                read_times(columns, name)
        except InputError as error:
            log.warning("%s", error)


def _filled(cells: Collection[str]) -> list[str]:
    return [cell for cell in sorted(set(cells)) if cell.casefold() not in NO_TIME]


def _times(cells: Sequence[str], formats: Sequence[str]) -> Times:
    """Read each cell by the first of the `formats` that fits the whole cell, or its date."""
    texts = pd.Series(cells, cells, dtype=object)
    parts = texts.str.replace(r",? +", " ", regex=True).str.extract(_DATE_AND_CLOCK)
    dates = parts[0].str.removesuffix(".0")  # pandas writes 20261230.0 beside a gap.
    days = _parsed(dates, formats)
    clocks = _clocks(parts[1], CLOCKS)
    whole = _parsed(texts, [each for each in formats if "%H" in each or "%I" in each])
    return Times(
        days=whole.dt.normalize().fillna(days),
        clocks=(whole - whole.dt.normalize()).fillna(clocks),
    )


def _clocks(texts: pd.Series, formats: Sequence[str]) -> pd.Series:
    times = _parsed(texts.replace("^24:", "00:", regex=True), formats)
    return times - times.dt.normalize()


def _parsed(texts: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Read each of the `texts` by the first of the `formats` that fits it, or else as NaT."""
    times = pd.Series(pd.NaT, texts.dropna().unique(), dtype="datetime64[s]")
    for each in formats:
        left = times.index[times.isna()]
        if each == "%Y%m%d":  # Shorter numbers would fit too.
            left = left[[len(text) == 8 for text in left]]
        if len(left):
            try:
                found = pd.to_datetime(left, format=each, errors="coerce").tz_localize(None)
            except (ValueError, re.error) as error:
                raise InputError(f"data.date_format={each} is no format: {error}.") from error
            is_likely = (found.year >= YEARS[0]) & (found.year <= YEARS[1])
            times[left[is_likely]] = found[is_likely].floor("s")
    return times.reindex(texts).set_axis(texts.index)
