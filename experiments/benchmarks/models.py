"""Images a second of each model's full pass in float32, as results/model_speeds.json.

python -m experiments.benchmarks.models
"""

import statistics
import tempfile
from functools import partial

import numpy as np

from byop_lightning import PretrainedBackbone
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.utils.hardware import describe, worker_threads
from byop_lightning.utils.machine import keep_freed_memory
from experiments.benchmarks import measure
from experiments.pools.accuracy import write_records
from experiments.tables.features import MODELS, SPEEDS

ROUNDS = 3


def main() -> None:
    keep_freed_memory()
    random = np.random.default_rng(0)
    count = 16 * worker_threads()
    with tempfile.TemporaryDirectory() as cache:
        encoders = {
            name: FeatureEncoder(PretrainedBackbone(name), cache, "cpu", "float32")
            for name in MODELS.values()
        }
        rates: dict[str, list[float]] = {name: [] for name in encoders}
        for _ in range(ROUNDS):
            images = random.integers(0, 256, (count, 224, 224, 3), np.uint8)
            for name, encoder in encoders.items():
                rates[name].append(count / measure.seconds(partial(encoder, images)))
    hardware = describe(encoder.device)
    records = [
        {"model": name, "images_a_second": round(statistics.median(each), 2), "hardware": hardware}
        for name, each in rates.items()
    ]
    write_records(SPEEDS, records)


if __name__ == "__main__":
    main()
