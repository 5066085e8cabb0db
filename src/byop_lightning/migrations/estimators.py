"""Bringing a pickled `ClassDiscovery` up to date.

Format 1 is arrays and plain values. Pickles before it have no version, and hold objects of inner
classes. Only their attributes are read, so any class that is gone gets an empty stand-in.
"""

import importlib
import sys
from importlib.util import find_spec
from itertools import islice
from types import ModuleType
from typing import Any, Self

import numpy as np

from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import cluster_label, free_cluster_numbers

FORMAT_VERSION = 1
State = dict[str, Any]

_OLD_CLASSES = {
    "clustering.count": ["CountEstimate"],
    "clustering.fitting": ["Fit"],
    "clustering.labeling": ["Findings"],
    "clustering.learner": ["Guesses"],
    "clustering.questions": ["Coverage"],
    "clustering.reference": ["Reference"],
}
_ROW_FIELDS = ("labels", "confidence", "is_junk", "is_voter", "num_labels")


class _StandIn:
    """Takes the attributes of an old object, or the `values` of an old named tuple."""

    values: tuple[Any, ...]

    def __new__(cls, *values: Any) -> Self:
        made = super().__new__(cls)
        made.values = values
        return made


def stand_in_for_old_classes() -> None:
    """Let Python find each class that an old pickle names."""
    for short_name, classes in _OLD_CLASSES.items():
        name = f"byop_lightning.{short_name}"
        if name not in sys.modules and find_spec(name) is None:
            sys.modules[name] = ModuleType(name)
        vars(importlib.import_module(name)).update(dict.fromkeys(classes, _StandIn))


def migrated(state: State) -> State:
    """Return the `state` of a pickled estimator in today's format."""
    state = dict(state)
    version = state.pop("format_version", 0)
    require(
        version <= FORMAT_VERSION,
        f"This pickle has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade byop-lightning.",
    )
    if version == 0:
        state.pop("_sklearn_version", None)
        state = dict.fromkeys(["whitening", "known", "clustering"]) | state
        if "_reference" in state:
            return _from_e8b8c8f(state)
        if "_rows" in state:
            return _from_e0e5ae5(state)
    return state


def _from_e0e5ae5(state: State) -> State:
    index = state["_first"].index
    guesses = state["_guesses"]
    inference = ("choices", "confidence", "doubt", "covered", "slips")
    return state | {
        "_index": vars(index) | vars(index.whitening),
        "_first": _rows_in(state["_first"]),
        "_rows": _rows_in(state["_rows"]),
        "_findings": {name: x for name, x in vars(state["_findings"]).items() if name != "values"},
        "_guesses": guesses and dict(zip(inference, guesses.values, strict=True)),
    }


def _from_e8b8c8f(state: State) -> State:
    fit = state["_first"]
    reference = state.pop("_reference")
    index = vars(fit.reference) | {
        # The whitening was one matrix, with the scales in it.
        "axes": reference.whitening,
        "scales": np.ones(len(reference.whitening), np.float32),
        "other_scale": 1.0,
        "originals": fit.originals,
        "stand_ins": fit.rows[fit.places],
        "nearest": fit.nearest,
    }
    names = state["classes_"].tolist()
    numbers = islice(free_cluster_numbers(names), state["num_novel_"])
    terms = np.array([*names, *map(cluster_label, numbers), None], dtype=object)
    return state | {
        "_index": index,
        "_first": _rows_in(fit.reference),
        "_rows": _rows_in(reference),
        "_findings": {"count": fit.estimate and fit.estimate.values},
        "_guesses": None,
        "_first_settings": (*state["_first_settings"], [None] * 3),
        # That release learnt from every label alike.
        "_was_given": state["_given"] >= 0,
        "_was_suggested": np.zeros(len(state["_given"]), bool),
        "count_": state["count_"] and state["count_"].values,
        "label_accuracy_": None,
        "transduction_": terms[state["labels_"]],
    }


def _rows_in(rows: Any) -> State:
    return {name: getattr(rows, name) for name in _ROW_FIELDS}
