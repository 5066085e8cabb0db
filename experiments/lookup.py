"""Finding the recorded runs that a command line would repeat."""

from collections import defaultdict
from functools import cache

from byop_lightning.cli.collect import paper_figures
from byop_lightning.cli.config import Config, compose, settings_of
from byop_lightning.outputs.summary import Group
from byop_lightning.storage import digest
from experiments.record import Record, read_records

# Without the experiment's name, uno with BYOP's parts swapped in is the same setting as uno_byop.
_IGNORED = ("seed", "devices", "accelerator", "precision", "compile", "choices.experiment")


def _key(config: Config) -> str:
    return digest({k: v for k, v in settings_of(config).items() if k not in _IGNORED})


@cache
def _by_setting() -> dict[str, list[Record]]:
    records = defaultdict(list)
    for record in read_records():
        records[_key(record["config"])].append(record)
    return records


@cache
def runs_of(command: str) -> Group:
    """Runs whose settings all equal those of `command` today, so a stale result is never shown."""
    config = compose(command.split())
    scores = {
        record["seed"]: record["scores"] | {"num_clusters": record["num_clusters"]}
        for record in _by_setting()[_key(config)]
    }
    return Group({}, dict(sorted(scores.items())), paper_figures(config))
