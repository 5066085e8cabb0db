"""Finding the recorded runs that a command line would repeat."""

from functools import cache

from byop_lightning.config.composing import compose
from byop_lightning.config.settings import Config
from byop_lightning.sweeps.summary import Repeats
from experiments.record import Record, is_repeated_by, read_records, setting_of


@cache
def _recorded() -> list[tuple[Config, Record]]:
    return [(setting_of(record["config"]), record) for record in read_records()]


@cache
def records_of(command: str) -> list[Record]:
    """The runs that `command` would repeat, so that a changed recipe shows no stale result."""
    today = setting_of(compose(command.split()))
    found = [record for settings, record in _recorded() if is_repeated_by(settings, today)]
    return sorted(found, key=lambda record: record["seed"])


def runs_of(command: str) -> Repeats:
    return Repeats({}, {record["seed"]: record["scores"] for record in records_of(command)}, {})
