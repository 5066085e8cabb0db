"""The layout that all tables share."""

from collections.abc import Iterable, Sequence

from experiments.lookup import records_of

NOT_RUN = "not run"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def with_source(text: str, commands: Iterable[str]) -> str:
    """Add the seeds, precision and hardware of the runs behind a table."""
    records = [record for command in commands for record in records_of(command)]
    if not records:
        return text
    seeds = sorted({str(record["seed"]) for record in records})
    precisions = sorted({str(record["precision"]) for record in records})
    machines = sorted({str(record["hardware"]) for record in records})
    noun = "Seeds" if len(seeds) > 1 else "Seed"
    source = f"{noun} {', '.join(seeds)}, in {' or '.join(precisions)}, on {'; '.join(machines)}."
    return f"{text}\n\n{source}"
