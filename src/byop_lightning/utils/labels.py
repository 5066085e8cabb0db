"""What counts as no label, and what a cluster is called. Every reader and writer uses these."""

import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

JUNK_LABEL = "(junk)"
CLUSTER_LABEL = re.compile(r"cluster[ _]?(\d+)", re.IGNORECASE)
"""The ways in which a person may type a cluster's label."""
SPREADSHEET_ERRORS = ("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!")
MISSING_TEXTS = frozenset({"", "-1", "-1.0", "nan", "NaN", "None", "<NA>", *SPREADSHEET_ERRORS})
"""What None, NaN and -1 become as text in NumPy or pandas, and what a failed formula leaves."""


def is_missing(label: Any) -> bool:
    """Whether `label` is one of the ways to say that the class is not known."""
    return label is np.ma.masked or str(label) in MISSING_TEXTS


def label_values(labels: Any) -> np.ndarray:
    """Turn an array, a tensor, a column or a list into objects, with None for no label."""
    if hasattr(labels, "detach"):
        labels = labels.detach().cpu()
        labels = (labels.double() if labels.is_floating_point() else labels).numpy()
    values = np.array(labels, dtype=object)
    values[np.ma.getmask(labels) if np.ma.isMaskedArray(labels) else False] = None
    for position, value in np.ndenumerate(values):
        if is_missing(value):
            values[position] = None
        elif hasattr(value, "item"):
            values[position] = value.item()

    dtype = getattr(labels, "dtype", None)
    if getattr(dtype, "kind", "") == "u":
        # An unsigned type stores -1 as its largest number.
        largest = 2 ** (8 * getattr(dtype, "itemsize", 1)) - 1
        if largest not in values or largest - 1 not in values:
            values[values == largest] = None
        else:
            warnings.warn(
                f"The label {largest} counts as a class, since {largest - 1} is one too. If it "
                "stands for -1, use a signed type.",
                stacklevel=2,
            )
    return values


def cluster_label(number: int) -> str:
    """Return the label of a cluster that has no name."""
    return f"cluster_{number:03d}"


def free_cluster_numbers(names: Collection[Any], start: int = 0) -> Iterator[int]:
    """Count from `start`, but skip each number whose label is among the classes' `names`."""
    matches = (CLUSTER_LABEL.fullmatch(str(name)) for name in names)
    taken = {int(match[1]) for match in matches if match}
    return (number for number in itertools.count(start) if number not in taken)
