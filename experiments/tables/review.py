"""The tables of the simulated person."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import mean
from typing import Any

from experiments.pools.batches import FILE as BATCHES_FILE
from experiments.pools.batches import NUM_BATCHES
from experiments.pools.review import FILE
from experiments.tables.markdown import table

Records = list[dict[str, Any]]
AFTER_C = 2
AFTER_2C = 4


def _by_split(file: Path = FILE) -> Iterator[tuple[str, Records]]:
    records = json.loads(file.read_text())
    for name, amount in dict.fromkeys((each["set"], each["amount"]) for each in records):
        own = [each for each in records if (each["set"], each["amount"]) == (name, amount)]
        yield f"{name.title()}, {amount}", own
    yield "All", records


def _percent(records: Records, key: str, step: int) -> str:
    return f"{100 * mean(each[key]['accuracy'][step] for each in records):.1f}"


def accuracy() -> str:
    rows = []
    for title, records in _by_split():
        cells = [_percent(records, "names", 0)]
        cells += [_percent(records, manner, AFTER_C) for manner in ("questions", "names")]
        for manner in ("questions", "names", "pages"):
            slipping = _percent(records, f"{manner}, slips", AFTER_2C)
            cells.append(f"{_percent(records, manner, AFTER_2C)} ({slipping})")
        rows.append([title, *cells])
    headers = ["Names alone", "C questions", "Names, C questions", "2 C questions"]
    return table(["Pool, labels", *headers, "Names, 2 C questions", "Names, C / 2 pages"], rows)


def actions() -> str:
    rows = []
    for title, records in _by_split():
        lost = [sum(x) for x in zip_longest(*(each["lost"] for each in records), fillvalue=0)]
        slipping = [each[key] for each in records for key in ("questions, slips", "names, slips")]
        found = sum(each["found"] for each in slipping)
        error = mean(each["names"]["calibration_error"] for each in records)
        cells = [
            sum(lost),
            f"{sum(each['gained'] for each in records) / sum(lost):.2f}",
            f"{sum(lost[:3]) / sum(lost):.1%}",
            len(lost) - 1,
            max(each["most_taken_along"] for each in records),
            f"{found} of {sum(each['slips'] for each in slipping)}",
            "{} of {}".format(
                *(sum(x[key] for x in slipping) for key in ("found_to_second", "to_second"))
            ),
            f"{100 * error:.1f}",
        ]
        rows.append([title, *cells])
    headers = ["Moves", "Mean gain", "Lose 2 at most", "Worst loss", "Most relabelled by junk"]
    return table(
        ["Pool, labels", *headers, "Slips found", "Of those to key 2", "Calibration error"], rows
    )


def strays() -> str:
    rows = []
    for title, records in _by_split():
        cells = []
        for key in ("strays, seen", "strays, alone"):
            total = {name: sum(each[key][name] for each in records) for name in records[0][key]}
            cells += [total["lost_on_page"], f"{total['gained'] / total['strays']:.2f}"]
        rows.append([title, sum(each["strays, seen"]["strays"] for each in records), *cells])
    headers = ["Lost on the page", "Mean gain"]
    return table(
        ["Pool, labels", "Strays", *headers, *(f"{x}, without `seen`" for x in headers)], rows
    )


def batches() -> str:
    def percent(records: Records, key: str, batch: int) -> str:
        return f"{100 * mean(each['reviewed'][key][batch] for each in records):.1f}"

    numbers = range(NUM_BATCHES)
    rows = [
        [
            title,
            *(f"{percent(own, 'confidence', x)} ({percent(own, 'accuracy', x)})" for x in numbers),
        ]
        for title, own in _by_split(BATCHES_FILE)
    ]
    return table(["Pool, labels", *(f"Batch {number + 1}" for number in numbers)], rows)
