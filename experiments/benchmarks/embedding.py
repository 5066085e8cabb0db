"""Images a second from files to cached features, beside a bare loop over the whole model.

python -m experiments.benchmarks.embedding [FOLDER ...]

Each FOLDER holds a folder of images for each class, and is embedded by the pass that a run on all
of it would choose. Made-up 12-megapixel photos show what decoding costs.
"""

import copy
import statistics
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tabulate import tabulate

from byop_lightning.config.composing import compose
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.trials import quickest_pass
from byop_lightning.runner.own_data import load_encoder
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.machine import keep_freed_memory
from experiments.benchmarks import measure

ROUNDS = 3
BARE_BATCHES = (4, 8, 32)


def write_photos(folder: Path, size: tuple[int, int], count: int) -> list[Path]:
    """Smooth shapes under sensor noise, so that a 12-megapixel file is as large as a phone's."""
    random = np.random.default_rng(0)
    shapes = Image.fromarray(random.integers(20, 235, (24, 32, 3), np.uint8)).resize(size)
    pixels = np.asarray(shapes) + random.integers(0, 12, (*size[::-1], 1), np.uint8)
    first = folder / f"{size[0]}.jpg"
    Image.fromarray(pixels).save(first, quality=90)
    paths = [folder / f"{size[0]}-{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(first.read_bytes() + str(number).encode())  # No two share a cache entry.
    return paths


def embed_afresh(encoder: FeatureEncoder, paths: list[Path]) -> None:
    encoder.cache.file.unlink(missing_ok=True)
    encoder(paths)


def main(folders: list[Path]) -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        config = compose(["data=folder", f"cache_dir={scratch}"])
        encoder = load_encoder(config)
        count = 2048 if encoder.device.type == "cuda" else 128 * torch.get_num_threads()
        dtype = getattr(torch, encoder.precision)
        model = copy.deepcopy(encoder.backbone.model).eval().to(encoder.device, dtype)

        @torch.inference_mode()
        def bare(batch_size: int) -> None:
            batch = torch.randn(batch_size, 3, 224, 224, dtype=dtype, device=encoder.device)
            for _ in range(count // batch_size):
                model(pixel_values=batch)

        work = {f"Bare loop, batches of {size}": partial(bare, size) for size in BARE_BATCHES}
        photos = write_photos(Path(scratch), (4000, 3000), count)
        rounded = encoder.extracting(replace(encoder.extraction, is_int8=True))
        work["12-megapixel JPEGs, int8"] = partial(embed_afresh, rounded, photos)
        for folder in folders:
            paths = sorted(folder.glob("*/[!.]*"))
            sample = paths[:: len(paths) // count][:count]
            chosen = quickest_pass(encoder, config["model"], paths, may_round=True)
            name = f"{folder.name}, {chosen.precision}, model.merging={chosen.extraction.merging}"
            work[name] = partial(embed_afresh, chosen, sample)
        rounds = [[count / measure.seconds(each) for each in work.values()] for _ in range(ROUNDS)]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    best_bare = max(rates[: len(BARE_BATCHES)])
    rows = [[name, rate, rate / best_bare] for name, rate in zip(work, rates, strict=True)]
    print(
        f"{describe(encoder.device)}, {encoder.precision}, median of {ROUNDS} rounds of {count}\n"
    )
    print(tabulate(rows, ["Loop", "Images a second", "/ best bare loop"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]])
