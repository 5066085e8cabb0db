"""Setting a sweep's methods against each other, on each data set and ratio."""

import json
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from scipy import stats

from byop_lightning.clustering.label_free import LABEL_FREE
from byop_lightning.sweeps import names
from byop_lightning.sweeps.summary import Repeats, sortable
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)

CONFIDENCE = 0.95


class Difference(NamedTuple):
    """The mean difference of paired runs, and its t interval, which one pair does not have."""

    mean: float
    low: float | None = None
    high: float | None = None


def paired_difference(repeats: Repeats, baseline: Repeats, key: str) -> Difference | None:
    """Subtract the `baseline`'s score from that of the same seed, for the seeds that both have."""
    gaps = [
        scores[key] - baseline.scores[seed][key]
        for seed, scores in repeats.scores.items()
        if key in scores and key in baseline.scores.get(seed, {})
    ]
    if len(gaps) < 2:
        return Difference(gaps[0]) if gaps else None
    mean = statistics.fmean(gaps)
    quantile = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(gaps) - 1))
    margin = quantile * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return Difference(mean, mean - margin, mean + margin)


class Comparison:
    """Sorts a sweep's settings into splits, each of one data set and ratio, and into methods.

    Args:
        baseline: The experiment from which paired differences are taken.

    Attributes:
        splits: The settings that ran on each split.
        method_keys: The keys that tell apart the settings of one split.
    """

    def __init__(self, all_repeats: Sequence[Repeats], baseline: str | None = None) -> None:
        experiments = sorted({repeats.label["experiment"] for repeats in all_repeats})
        require(
            baseline is None or baseline in experiments,
            f"No run has the experiment {baseline}. Choose a baseline from "
            f"{', '.join(experiments)}.",
        )
        self.all_repeats = sorted(
            all_repeats, key=lambda x: names.method_place(x.label["experiment"])
        )
        self.baseline = baseline
        keys = list(all_repeats[0].label)
        self.split_keys = [key for key in keys if key.partition(".")[0] in ("data", "ir")]
        self.splits = gathered(all_repeats, lambda each: self._values(each, self.split_keys))
        others = [key for key in keys if key not in (*self.split_keys, "experiment")]
        self.method_keys = [key for key in others if self._tells_methods_apart(key)]

    @staticmethod
    def _values(repeats: Repeats, keys: Sequence[str]) -> list[Any]:
        return [repeats.label[key] for key in keys]

    def _tells_methods_apart(self, key: str) -> bool:
        """A key that follows the data does not, nor does one that only some experiments have."""
        for split in self.splits:
            with_key = [repeats for repeats in split if repeats.label[key] is not None]
            experiments = gathered(split, lambda each: each.label["experiment"])
            if any(varies(key, members) for members in (with_key, *experiments)):
                return True
        return False

    def method_name(self, repeats: Repeats, without: str = "") -> str:
        keys = [key for key in self.method_keys if key != without]
        return ", ".join([names.method_name(repeats.label["experiment"]), *_named(repeats, keys)])

    def data_name(self, repeats: Repeats) -> str:
        """Name the data of `repeats`, with those of its settings that tell it from the others."""
        namesakes = [each for each in self.all_repeats if each.data_name == repeats.data_name]
        keys = [key for key in self.split_keys if key != "ir" and varies(key, namesakes)]
        return ", ".join([repeats.data_name, *_named(repeats, keys)])

    @cached_property
    def has_several_data_sets(self) -> bool:
        return len(set(map(self.data_name, self.all_repeats))) > 1

    def split_name(self, repeats: Repeats) -> str:
        """Name a split by what the others do not share, or else by all that it is."""
        has_several_ratios = varies("ir", self.all_repeats)
        parts = [self.data_name(repeats)]
        if has_several_ratios and not self.has_several_data_sets:
            parts = []
        if has_several_ratios or not self.has_several_data_sets:
            parts += _named(repeats, ["ir"])
        return names.capitalized(", ".join(parts))

    def place_of(self, repeats: Repeats) -> tuple[str, Any]:
        """Sort splits by their data, and then by their ratio."""
        return self.data_name(repeats), sortable(repeats.label.get("ir"))

    def is_label_free_pick(self, repeats: Repeats) -> bool:
        """Whether these repeats have the highest label-free score of several on their split."""
        rivals = [each for each in self._split_of(repeats) if each.mean(LABEL_FREE) is not None]
        return len(rivals) > 1 and repeats is max(rivals, key=lambda x: x.mean(LABEL_FREE) or 0)

    def _split_of(self, repeats: Repeats) -> list[Repeats]:
        return next(split for split in self.splits if repeats in split)

    def difference(self, repeats: Repeats, key: str) -> Difference | None:
        partner = self._partners.get(repeats)
        return paired_difference(repeats, partner, key) if partner else None

    @cached_property
    def _partners(self) -> dict[Repeats, Repeats]:
        partners = {}
        for repeats in self.all_repeats if self.baseline else []:
            if repeats.label["experiment"] == self.baseline:
                continue
            split = self._split_of(repeats)
            found = [each for each in split if each.label["experiment"] == self.baseline]
            for key in [key for key in self.method_keys if varies(key, found)]:
                found = [each for each in found if each.label[key] == repeats.label[key]]
            if found and found[0].scores.keys() & repeats.scores.keys():
                partners[repeats] = found[0]
            else:
                log.warning(
                    "%s has no difference under %s: no run of %s shares its settings and a seed.",
                    self.method_name(repeats),
                    self.split_name(repeats),
                    self.baseline,
                )
        return partners


def gathered(
    all_repeats: Iterable[Repeats], value_of: Callable[[Repeats], Any]
) -> list[list[Repeats]]:
    """Gather the repeats that have the same value, in the order in which they come."""
    parts = defaultdict(list)
    for repeats in all_repeats:
        parts[json.dumps(value_of(repeats))].append(repeats)
    return list(parts.values())


def varies(key: str, all_repeats: Iterable[Repeats]) -> bool:
    return len(gathered(all_repeats, lambda each: each.label.get(key))) > 1


def _named(repeats: Repeats, keys: Sequence[str]) -> list[str]:
    values = {key: repeats.label.get(key) for key in keys}
    return [names.setting_name(key, value) for key, value in values.items() if value is not None]
