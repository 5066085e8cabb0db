"""From a folder of images to a report in one command: by default, and with the full pass.

python -m experiments.benchmarks.whole_run PLANKTON_FOLDER WORK_FOLDER [cached]

The images lie in a folder for each class. WORK_FOLDER keeps the cache, the tables and the runs.
With `cached`, the runs that embed are left out.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning import ClassDiscovery, Project, embed
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure
from experiments.pools.splits import Split, split_classes

# What any run does before it looks at an image.
START_UP = """
from byop_lightning.cli.main import exit_code_of

def start():
    import byop_lightning.runner.discovery
    byop_lightning.PretrainedBackbone("facebook/dinov2-small")

exit_code_of(start)
"""


def command(*arguments: str) -> list[float]:
    """Run Python, and return its seconds and its peak gigabytes."""
    start = measure.now()
    process = subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return [measure.now() - start, usage.ru_maxrss * 1024 / 1e9]


def accuracy(run: Path, paths: list[Path], split: Split) -> str:
    labels = split.given.copy()
    rows = {str(path): row for row, path in enumerate(paths)}
    for image in Project.open(run).table().itertuples():
        if image.label.startswith("cluster_"):
            labels[rows[image.id]] = split.num_known + image.cluster
        elif image.label != "(junk)":
            labels[rows[image.id]] = int(image.label)
    return "{all:.1%} ({macro:.1%})".format(**split.score(labels))


def main(folder: Path, work: Path, is_cached: bool) -> None:
    found = sorted(folder.absolute().glob("*/*.jpg"))
    classes = np.array([each.parent.name for each in found])
    split = split_classes(np.arange(len(found)), classes, seed=0)
    paths = [found[int(place)] for place in split.features]
    given = (f"{label:03d}" if label >= 0 else "" for label in split.given)
    rows = [row for row in zip(paths, given, strict=True) if row[1]]
    write_csv(work / "labels.csv", ["path", "label"], rows)
    settings = [f"data.file={work / 'labels.csv'}", f"data.unlabeled={folder}", "overwrite=true"]
    settings += [f"cache_dir={work}", f"hydra.run.dir={work / 'run'}"]

    runs = {"The command": [], "With `model.features=pooled`": ["model.features=pooled"]}
    runs = {} if is_cached else runs
    runs["The command again, on cached features"] = []
    table = []
    for name, overrides in runs.items():
        measured = command("-m", "byop_lightning", "data=table", *settings, *overrides)
        table.append([name, *measured, accuracy(work / "run", paths, split)])
    features = embed(paths, cache_dir=work)
    model = ClassDiscovery()
    table.append(
        ["`ClassDiscovery` alone", measure.seconds(lambda: model.fit(features, split.given))]
    )
    table.append(["Start-up: imports and the model", *command("-c", START_UP)])
    print(describe(choose_device()), end="\n\n")
    print(tabulate(table, ["", "Seconds", "Peak GB", "Accuracy"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), "cached" in sys.argv[3:])
