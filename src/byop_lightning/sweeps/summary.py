"""Finding finished runs, and pooling those that differ only in their seed."""

import csv
import json
import logging
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from byop_lightning.config.composing import compose
from byop_lightning.config.overrides import options
from byop_lightning.config.settings import HOW_NOT_WHAT, Config, settings_of, without_added_keys
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.resume import collapse_of
from byop_lightning.sweeps.names import data_name
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)

Settings = dict[str, Any]
_NAMING_KEYS = ("choices.data", "choices.recipe", "choices.experiment")


@dataclass(eq=False)
class Repeats:
    """Runs that differ only in their seed.

    Attributes:
        label: The settings that name these repeats and tell them from the others.
        scores: Those of each seed.
        paper: The paper's figures, if these are the paper's settings.
        folders: The run of each seed.
        collapsed: The seeds whose clusters have collapsed. Their scores count like any others.
        data_name: What a paper would call the data set.
    """

    label: Settings
    scores: dict[int, dict[str, float]]
    paper: dict[str, float]
    folders: dict[int, Path] = field(default_factory=dict)
    collapsed: list[int] = field(default_factory=list)
    data_name: str = ""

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


class Run(NamedTuple):
    config: Config
    scores: dict[str, float]
    path: Path
    has_collapsed: bool = False


def find_runs(parent: Path) -> list[Run]:
    require(parent.is_dir(), f"runs must be a folder, and {parent} is not one. Check the path.")
    runs = []
    for folder in (RunFolder(file.parent) for file in sorted(parent.rglob("config.yaml"))):
        if folder.is_finished:
            run = Run(
                config=folder.read_config(),
                scores=_read_scores(folder.path),
                path=folder.path,
                has_collapsed=collapse_of(folder) is not None,
            )
            runs.append(run)
        elif folder.is_ours:
            log.warning("Left out %s, which has not finished.", folder.path)
    require(runs, f"There is no finished run in {parent}.")
    return runs


def _read_scores(folder: Path) -> dict[str, float]:
    """Read a run's own scores, and never those that a person's answers have raised."""
    file = folder / "metrics-before-review.json"
    file = file if file.exists() else folder / "metrics.json"
    damaged = f"{file} is damaged. Delete it, and resume the run."
    try:
        scores = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(damaged) from error
    require(isinstance(scores, dict) and {*map(type, scores.values())} <= {int, float}, damaged)
    return scores


def pool_seeds(runs: Sequence[Run]) -> list[Repeats]:
    alike: dict[str, list[Run]] = {}
    by_identity: dict[str, Settings] = {}
    for run in runs:
        chosen = settings_except(run.config)
        if "prior.mu" not in chosen:  # Only an estimated prior reads mu.
            chosen["mu"] = None
        # A run of an earlier release lacks the keys that have been added since.
        identity = json.dumps(without_added_keys(chosen), sort_keys=True)
        alike.setdefault(identity, []).append(run)
        by_identity[identity] = chosen
    settings = list(by_identity.values())
    named = list(_NAMING_KEYS)
    if any("data.ir" in each for each in settings):
        named.append("ir")
    if len({each["mu"] for each in settings} - {None}) > 1:
        named.append("mu")
    keys = distinguishing_keys(settings, named)
    all_repeats = []
    for each, members in zip(settings, alike.values(), strict=True):
        by_seed: dict[int, Run] = {}
        for run in members:
            if by_seed.setdefault(run.config["seed"], run) is not run:
                log.warning("Left out %s, which repeats a seed.", run.path)
        repeats = Repeats(
            label={key.removeprefix("choices."): each.get(key) for key in keys},
            scores={seed: run.scores for seed, run in by_seed.items()},
            paper=paper_figures(members[0].config),
            folders={seed: run.path for seed, run in by_seed.items()},
            collapsed=sorted(seed for seed, run in by_seed.items() if run.has_collapsed),
            data_name=data_name(members[0].config),
        )
        all_repeats.append(repeats)
    return in_order_of_labels(all_repeats)


def in_order_of_labels(all_repeats: Iterable[Repeats]) -> list[Repeats]:
    return sorted(all_repeats, key=lambda repeats: list(map(sortable, repeats.label.values())))


def settings_except(config: Config, ignored: Sequence[str] = ("seed",)) -> Config:
    return {key: value for key, value in settings_of(config).items() if key not in ignored}


def sortable(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


def paper_figures(config: Config) -> dict[str, float]:
    """The paper's scores for this run, if it follows the paper's recipe in every value."""
    data = config["choices"]["data"]
    experiment = config["choices"]["experiment"]
    ir = config["ir"]
    scores = paper_scores(data, ir, experiment)
    if (
        not scores
        or config["choices"]["recipe"] != "paper"
        or experiment not in options("experiment")
    ):
        return {}
    recipe = compose([f"data={data}", f"experiment={experiment}", f"ir={ir}"])
    is_same = settings_except(recipe, HOW_NOT_WHAT) == settings_except(config, HOW_NOT_WHAT)
    return scores if is_same else {}
