"""Time and peak memory of whole runs on cached features, as the images and the classes grow.

python -m experiments.benchmarks.scale [experiment ...]

The features are synthetic, with DINOv2-small's width and a ratio of 10. Each run is a process of
its own, and writes its report. It trains for EPOCHS, since time per epoch is constant.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from tabulate import tabulate

from byop_lightning import discover
from byop_lightning.embedding.encoders import Encoded, FeatureEncoder
from byop_lightning.functional.splits import class_sizes
from byop_lightning.utils.allocator import keep_freed_memory
from byop_lightning.utils.hardware import choose_device, describe
from experiments.benchmarks import measure

EPOCHS, WIDTH = 2, 384
SIZES = [(10_000, 10), (100_000, 10), (10_000, 100)]


def run(experiment: str, num_images: int, num_classes: int) -> list[float]:
    keep_freed_memory()
    random = np.random.default_rng(0)
    shares = np.array(class_sizes(num_classes, 1000, 10))
    truth = random.choice(num_classes, num_images, p=shares / shares.sum())
    features = random.standard_normal((num_images, WIDTH), np.float32)
    features += 0.5 * random.standard_normal((num_classes, WIDTH), np.float32)[truth]

    def read_cache(_: FeatureEncoder, images: list) -> Encoded:
        return Encoded(torch.from_numpy(features[: len(images)]), {})

    count = "auto" if experiment == "auto" else num_classes
    name = "adaptive" if experiment == "auto" else experiment
    overrides = [f"experiment={name}", f"num_novel={count}", f"epochs={EPOCHS}"]
    images = np.zeros((num_images, 8, 8, 3), np.uint8)
    with (
        mock.patch.object(FeatureEncoder, "__call__", read_cache),
        tempfile.TemporaryDirectory() as folder,
    ):
        seconds = measure.seconds(lambda: discover(images, overrides=overrides, run_dir=folder))
        megabytes = Path(folder, "report.html").stat().st_size / 1e6
    return [seconds, measure.take_peak_gigabytes(), megabytes]


def main(experiments: list[str]) -> None:
    rows, context = [], multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["byop_lightning.runs.pipeline", "transformers.modeling_utils"])
    for experiment in experiments:
        for size in SIZES:
            with ProcessPoolExecutor(1, context) as pool:
                rows.append([experiment, *size, *pool.submit(run, experiment, *size).result()])
    print(describe(choose_device()), end="\n\n")
    headers = ["Experiment", "Images", "Classes", "Seconds", "Peak GB", "Report MB"]
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main(sys.argv[1:] or ["uno_byop", "auto"])
