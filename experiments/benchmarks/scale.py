"""Time and peak memory on features, as the images and the classes grow.

python -m experiments.benchmarks.scale [experiment ...]

The features are synthetic, with DINOv2-small's width and a ratio of 10. Each case is a process of
its own. A whole run reads them with data=features and writes its report. It trains for EPOCHS,
since the time of an epoch is constant.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tabulate import tabulate

from byop_lightning.functional.splits import class_sizes
from byop_lightning.runs.job import Job
from byop_lightning.runs.launch import launch
from byop_lightning.utils.allocator import keep_freed_memory
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure

EPOCHS, WIDTH = 2, 384
SIZES = [(10_000, 10), (100_000, 10), (10_000, 100)]


def save_features(file: Path, num_images: int, num_classes: int) -> None:
    random = np.random.default_rng(0)
    shares = np.array(class_sizes(num_classes, 1000, 10))
    truth = random.choice(num_classes, num_images, p=shares / shares.sum())
    features = random.standard_normal((num_images, WIDTH), np.float32)
    features += 0.5 * random.standard_normal((num_classes, WIDTH), np.float32)[truth]
    np.save(file, features)


def run(experiment: str, file: Path, num_classes: int) -> list[float]:
    """Time an experiment. Only the paper's methods are told the count."""
    keep_freed_memory()
    count = "auto" if experiment == "adaptive" else num_classes
    overrides = [f"experiment={experiment}", f"num_novel={count}", f"epochs={EPOCHS}"]
    job = Job.of(["data=features", f"data.file={file}", *overrides], file.with_name("run"))
    seconds = measure.seconds(lambda: launch(job))
    return [seconds, measure.take_peak_gigabytes()]


def main(experiments: list[str]) -> None:
    rows, context = [], multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["byop_lightning.runs.pipeline"])
    for experiment in experiments:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
                save_features(file := Path(folder, "features.npy"), *size)
                rows.append(
                    [experiment, *size, *pool.submit(run, experiment, file, size[1]).result()]
                )
    print(describe(choose_device()), end="\n\n")
    headers = ["Experiment", "Images", "Classes", "Seconds", "Peak GB"]
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main(sys.argv[1:] or ["adaptive", "uno_byop"])
