"""Pooling the runs that differ only in their seed."""

import csv
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

Settings = dict[str, Any]


@dataclass
class Group:
    """Runs that differ only in their seed.

    Attributes:
        label: The settings that name this group and tell it from the others.
        scores: Those of each seed.
        paper: The paper's figures, if these are the paper's settings.
        folders: The run of each seed.
        collapsed: The seeds whose clusters have collapsed. Their scores count like any others.
    """

    label: Settings
    scores: dict[int, dict[str, float]]
    paper: dict[str, float]
    folders: dict[int, Path] = field(default_factory=dict)
    collapsed: list[int] = field(default_factory=list)

    def mean(self, key: str) -> float | None:
        values = self._values(key)
        return statistics.fmean(values) if values else None

    def deviation(self, key: str) -> float | None:
        """The sample standard deviation, which one run does not have."""
        values = self._values(key)
        return statistics.stdev(values) if len(values) > 1 else None

    def _values(self, key: str) -> list[float]:
        return [scores[key] for scores in self.scores.values() if key in scores]

    def text(self, key: str) -> str:
        """Format a score's mean and deviation, in percent."""
        mean = self.mean(key)
        deviation = self.deviation(key)
        if mean is None:
            return ""
        return f"{100 * mean:.1f}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")


def paper_scores(data: str, ir: float, experiment: str) -> dict[str, float]:
    """Look up the scores of Yang et al. (CVPR 2023), as fractions. Empty if they gave none."""
    text = files(__package__).joinpath("paper_results.csv").read_text()
    for row in csv.DictReader(text.splitlines()):
        if (row.pop("data"), float(row.pop("ir")), row.pop("experiment")) == (data, ir, experiment):
            return {key.replace("_", "/"): round(float(v) / 100, 3) for key, v in row.items() if v}
    return {}


def distinguishing_keys(settings: Sequence[Settings], known: Iterable[str]) -> list[str]:
    """Keys that, with the `known` ones, tell all `settings` apart. Short names come first."""

    def count(keys: Iterable[str]) -> int:
        return len({json.dumps([each.get(key) for key in keys]) for each in settings})

    chosen = list(known)
    everything = {key for each in settings for key in each}
    for key in sorted(everything, key=lambda k: (k.count(".") * (not k.startswith("choices.")), k)):
        if count([*chosen, key]) > count(chosen):
            chosen.append(key)
    return chosen


def split_by(groups: Sequence[Group], ignored: Sequence[str]) -> list[list[Group]]:
    """Gather the groups whose labels agree in all but the `ignored` keys."""
    parts = defaultdict(list)
    for group in groups:
        parts[json.dumps({k: v for k, v in group.label.items() if k not in ignored})].append(group)
    return list(parts.values())
