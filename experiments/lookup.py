"""Finding the recorded runs that a command line would repeat."""

from functools import cache

from byop_lightning.cli.config import Config, compose, settings_of
from byop_lightning.outputs.summary import Group
from experiments.record import Record, read_records

# Without the experiment's name, uno with BYOP's parts swapped in is the same setting as uno_byop.
_IGNORED = ("seed", "devices", "accelerator", "precision", "compile", "choices.experiment")


def _settings(config: Config) -> Config:
    return {key: value for key, value in settings_of(config).items() if key not in _IGNORED}


@cache
def _recorded() -> list[tuple[Config, Record]]:
    return [(_settings(record["config"]), record) for record in read_records()]


@cache
def records_of(command: str) -> list[Record]:
    """A run counts only while `command` still gives each of its settings, so that a changed recipe
    never shows a stale result. Keys that were added since do not matter."""
    today = _settings(compose(command.split())).items()
    found = [record for settings, record in _recorded() if settings.items() <= today]
    return sorted(found, key=lambda record: record["seed"])


def runs_of(command: str) -> Group:
    return Group({}, {record["seed"]: record["scores"] for record in records_of(command)}, {})
