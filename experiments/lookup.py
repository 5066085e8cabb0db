"""Finding the recorded runs that a command line would repeat."""

from functools import cache

from byop_lightning.cli.config import Config, compose
from byop_lightning.outputs.summary import Group
from experiments.record import Record, read_records, setting_of


@cache
def _recorded() -> list[tuple[Config, Record]]:
    return [(setting_of(record["config"]), record) for record in read_records()]


@cache
def records_of(command: str) -> list[Record]:
    """A run counts only while `command` still gives each of its settings, so that a changed recipe
    never shows a stale result. Keys that were added since do not matter."""
    today = setting_of(compose(command.split())).items()
    found = [record for settings, record in _recorded() if settings.items() <= today]
    return sorted(found, key=lambda record: record["seed"])


def runs_of(command: str) -> Group:
    return Group({}, {record["seed"]: record["scores"] for record in records_of(command)}, {})
