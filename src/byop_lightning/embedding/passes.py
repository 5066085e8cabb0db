"""Running a frozen model over images: a pass on each core of a CPU, or one stream on a GPU.

Every pass has as many rows as the others, so that rounding never depends on an image's company.

Axes: B images in a pass, D features.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from byop_lightning.embedding.extraction import NO_MERGING
from byop_lightning.embedding.extractor import Extractor
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.hardware import worker_threads
from byop_lightning.utils.logs import progress_bar

log = logging.getLogger(__name__)

ROWS_PER_PASS = {"cpu": 4, "mps": 32, "cuda": 256}
Read = Callable[[int], np.ndarray | None]
"""Gives a row's pixels, or None if they cannot be read."""
Store = Callable[[list[int], np.ndarray], None]
"""Takes the rows of one batch, and their features."""


class Passes:
    """Embeds rows, with a pass on each core."""

    device: torch.device
    rows_per_pass: int

    def start(self, pixels: Sequence[np.ndarray]) -> Tensor:
        """Start one pass, and return its features [len(pixels), D] without waiting for them."""
        raise NotImplementedError

    def run(self, rows: Sequence[int], read: Read, store: Store) -> None:
        def work(chunk: Sequence[int]) -> None:
            done, pixels = _readable(chunk, list(map(read, chunk)))
            store(done, self.start(pixels).numpy())

        in_chunks("Embedding", work, rows, size=self.rows_per_pass)


class FloatPasses(Passes):
    """Embeds rows with a `model` that lies on `device`."""

    def __init__(self, model: Extractor, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.rows_per_pass = ROWS_PER_PASS[device.type]
        if device.type == "cpu" and model.merging != NO_MERGING:
            self.rows_per_pass *= 2  # With fewer tokens, more images fit the core's cache.

    def run(self, rows: Sequence[int], read: Read, store: Store) -> None:
        if self.device.type == "cpu":
            super().run(rows, read, store)
        else:
            self._stream(rows, read, store)

    def _stream(self, rows: Sequence[int], read: Read, store: Store) -> None:
        """Decode the next batch on all cores, while the GPU works on the last."""
        size = ROWS_PER_PASS[self.device.type]
        in_flight: tuple[list[int], Tensor] | None = None
        pool = Parallel(worker_threads(), backend="threading")
        with pool, progress_bar("Embedding", len(rows), "image") as bar:
            for start in range(0, len(rows), size):
                chunk = rows[start : start + size]
                done, pixels = _readable(chunk, pool(map(delayed(read), chunk)))
                if in_flight:
                    store(in_flight[0], in_flight[1].cpu().numpy())
                in_flight = (done, self._start_within_memory(pixels))
                bar.update(len(chunk))
        if in_flight:
            store(in_flight[0], in_flight[1].cpu().numpy())

    def _start_within_memory(self, pixels: list[np.ndarray]) -> Tensor:
        while True:
            size = self.rows_per_pass
            try:
                starts = range(0, max(1, len(pixels)), size)
                return torch.cat([self.start(pixels[start : start + size]) for start in starts])
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise InputError(
                        "The GPU has no room for even one image. Free its memory, or use a smaller "
                        "model or accelerator=cpu."
                    ) from error
            self.rows_per_pass = size // 2
            log.info("The GPU is out of memory, so a pass now takes %d images.", size // 2)

    def start(self, pixels: Sequence[np.ndarray]) -> Tensor:
        side = self.model.side
        batch = np.zeros((self.rows_per_pass, side, side, 3), np.uint8)
        for place, image in enumerate(pixels):
            batch[place] = image
        with torch.inference_mode():
            inputs = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2) / 255
            return self.model(inputs)[: len(pixels)]


def _readable(
    rows: Sequence[int], pixels: list[np.ndarray | None]
) -> tuple[list[int], list[np.ndarray]]:
    done = [row for row, image in zip(rows, pixels, strict=True) if image is not None]
    return done, [image for image in pixels if image is not None]


def in_chunks(
    description: str,
    work: Callable[[Sequence[int]], object],
    rows: Sequence[int],
    size: int,
    threads: int | None = None,
) -> None:
    """Run `work` on chunks of `rows`. Each core takes whole ones, and so waits for no other."""

    def on_one_core(chunk: Sequence[int]) -> int:
        torch.set_num_threads(1)
        work(chunk)
        return len(chunk)

    threads_before = torch.get_num_threads()
    pool = Parallel(threads or worker_threads(), backend="threading", return_as="generator")
    tasks = (
        delayed(on_one_core)(rows[start : start + size]) for start in range(0, len(rows), size)
    )
    try:
        with progress_bar(description, len(rows), "image") as bar:
            for count in pool(tasks):
                bar.update(count)
    finally:
        torch.set_num_threads(threads_before)
