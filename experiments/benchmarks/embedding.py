"""Images a second from files to cached features, beside a bare loop over the same model.

python -m experiments.benchmarks.embedding
"""

import copy
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tabulate import tabulate

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.utils.allocator import keep_freed_memory
from byop_lightning.utils.hardware import describe
from experiments.benchmarks import measure

ROUNDS = 3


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


def main() -> None:
    keep_freed_memory()
    backbone = PretrainedBackbone("facebook/dinov2-small")
    with tempfile.TemporaryDirectory() as scratch:
        encoder = FeatureEncoder(backbone, scratch)
        count = 2048 if encoder.device.type == "cuda" else 32 * torch.get_num_threads()
        dtype = getattr(torch, encoder.precision)
        model = copy.deepcopy(backbone.model).eval().to(encoder.device, dtype)

        @torch.inference_mode()
        def bare(batch_size: int) -> None:
            batch = torch.zeros(batch_size, 3, 224, 224, dtype=dtype, device=encoder.device)
            for _ in range(count // batch_size):
                model(pixel_values=batch)

        def ours(paths: list[Path]) -> None:
            encoder.cache.file.unlink(missing_ok=True)
            encoder(paths)

        large = write_photos(Path(scratch), (4000, 3000), count)
        work = {
            **{f"bare loop, batches of {size}": partial(bare, size) for size in (4, 32)},
            "ours, 64 x 64 JPEGs": partial(ours, write_photos(Path(scratch), (64, 64), count)),
            f"ours, 12-megapixel JPEGs of {large[0].stat().st_size / 1e6:.1f} MB": partial(
                ours, large
            ),
        }
        rounds = [[count / measure.seconds(each) for each in work.values()] for _ in range(ROUNDS)]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    rows = [[name, rate, rate / max(rates[:2])] for name, rate in zip(work, rates, strict=True)]
    print(
        f"{describe(encoder.device)}, {encoder.precision}, median of {ROUNDS} rounds of {count}\n"
    )
    print(tabulate(rows, ["Loop", "Images a second", "/ best bare loop"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
