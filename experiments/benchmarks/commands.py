"""The seconds and the memory of a practitioner's commands, each in a process of its own.

python -m experiments.benchmarks.commands IMAGES COUNT WORK_FOLDER [NAME ...]

IMAGES holds a folder for each class, of which COUNT images are taken. WORK_FOLDER must be new, and
gets the cache too. NAMEs choose some of the commands. Only commands are used, so an earlier release
can run this as well.
"""

import csv
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tabulate import tabulate

from experiments.pools.splits import split_classes

NUM_LATER = 300
START = "import byop_lightning as byop; byop.PretrainedBackbone('facebook/dinov2-small')"
REPORT = "import byop_lightning as byop; byop.Project.open('run').write_report()"


def write_inputs(images: Path, count: int, work: Path) -> None:
    """Write a table with the usual labels, and mirror some of its images as a later batch."""
    paths = sorted(images.absolute().glob("*/[!.]*"))
    paths = [paths[row] for row in np.linspace(0, len(paths) - 1, count).astype(int)]
    classes = np.array([path.parent.name for path in paths])
    split = split_classes(np.zeros(count), classes, seed=0)
    with (work / "first.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "site", "date"])
        for row, given in zip(split.rows, split.given, strict=True):
            label = classes[row] if given >= 0 else ""
            writer.writerow([paths[row], label, f"site {row % 3}", f"2026-03-{1 + row % 28:02d}"])
    for name, turn in [("to_add", ImageOps.mirror), ("to_predict", ImageOps.flip)]:
        (work / name).mkdir()
        for row in split.rows[:NUM_LATER]:
            turn(Image.open(paths[row])).save(work / name / f"{row}.jpg", quality=90)


def commands() -> Iterator[tuple[str, list[str]]]:
    run = ["-m", "byop_lightning", "data=table", "data.file=first.csv"]
    export = ["-m", "byop_lightning.export", "run=run"]
    yield "start", ["-c", START]
    yield "run", [*run, "hydra.run.dir=run"]
    yield "run, cached", [*run, "hydra.run.dir=again"]
    yield "report", ["-c", REPORT]
    yield "predict", ["-m", "byop_lightning.predict", "run=run", "images=to_predict", "out=p.csv"]
    yield "add", ["-m", "byop_lightning.add", "run=run", "images=to_add"]
    yield "counts", [*export, "format=counts", "by=site,week", "out=counts.csv"]
    yield "split", [*export, "format=folders", "split=0.2", "out=split"]
    for kind in ("csv", "questions", "folders", "fiftyone", "label_studio", "ecotaxa", "model"):
        yield kind, [*export, f"format={kind}", f"out={kind}"]


def measure(arguments: list[str], work: Path) -> list[float]:
    """Run Python, and return its seconds and its peak gigabytes."""
    start = time.perf_counter()
    environment = os.environ | {"BYOP_CACHE": str(work / "cache")}
    process = subprocess.Popen([sys.executable, *arguments], cwd=work, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return [time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9]


def main(images: Path, count: int, work: Path, names: list[str]) -> None:
    work.mkdir(parents=True)
    write_inputs(images, count, work)
    wanted = [(name, arguments) for name, arguments in commands() if name in names or not names]
    rows = [[name, *measure(arguments, work)] for name, arguments in wanted]
    print(tabulate(rows, ["Command", "Seconds", "Peak GB"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]).absolute(), sys.argv[4:])
