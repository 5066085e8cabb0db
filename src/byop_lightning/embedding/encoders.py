"""From images to what a network trains on: pixels of one size, or a frozen backbone's features."""

import copy
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from byop_lightning.embedding.cache import FeatureCache
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.images.decoding import (
    DECODING_VERSION,
    ImageSource,
    UnreadableImage,
    content_key,
    decode,
)
from byop_lightning.utils.blocks import blocks, spilling
from byop_lightning.utils.hardware import choose_embedding_device, choose_precision, worker_threads
from byop_lightning.utils.progress import progress_bar
from byop_lightning.utils.ranks import from_all_ranks, on_each_rank, rank, world_size
from byop_lightning.utils.storage import cache_root, digest, waiting_for

Images = Sequence[ImageSource] | np.ndarray
Result = TypeVar("Result")


class Encoded(NamedTuple):
    inputs: Tensor
    """uint8 [N, channels, side, side] or float32 [N, D]. The row of a failure is zero."""
    failures: dict[int, str]
    """The reason for each image that could not be read."""


class PixelEncoder:
    """Decodes each image to `side` x `side` pixels."""

    def __init__(self, side: int, channels: int = 3) -> None:
        self.side = side
        self.channels = channels

    def __call__(self, images: Images) -> Encoded:
        shape = (len(images), self.side, self.side, self.channels)
        failures: dict[int, str] = {}
        if isinstance(images, np.ndarray) and images.shape == shape:
            pixels = images
        else:
            pixels = np.zeros(shape, np.uint8)

            def fill(rows: Sequence[int]) -> None:
                for row in rows:
                    try:
                        pixels[row] = decode(images[row], self.side, self.channels)
                    except UnreadableImage as error:
                        failures[row] = str(error)

            list(_in_chunks("Decoding", fill, range(len(images)), 64))
        return Encoded(torch.from_numpy(pixels.transpose(0, 3, 1, 2).copy()), failures)


class FeatureEncoder:
    """Embeds each image with a frozen backbone, once.

    Features are cached by the image's content, for each backbone and precision.

    Args:
        is_shared: Every rank makes the same calls, and embeds its own share of the images.

    Attributes:
        keys: The `content_key` of each file so far, so that none is read again for it.
    """

    def __init__(
        self,
        backbone: PretrainedBackbone,
        cache_dir: str | Path | None = None,
        accelerator: str = "auto",
        precision: str = "auto",
        is_shared: bool = False,
    ) -> None:
        self.backbone = backbone
        self.device = choose_embedding_device(accelerator)
        self.precision = choose_precision(precision, self.device)
        self.model_fingerprint = backbone.fingerprint()
        inputs = digest(backbone.framing, backbone.order, DECODING_VERSION)[:8]
        self.ranks = world_size() if is_shared else 1
        self.cache = FeatureCache(
            cache_root(cache_dir) / "features",
            name=f"{self.model_fingerprint}-{inputs}-{self.precision}",
            share=f"{rank()}-of-{self.ranks}" if self.ranks > 1 else "all",
        )
        self.keys: dict[Path, str] = {}
        # Every pass has this many rows, so that rounding never depends on an image's company.
        self.rows_per_pass = 4 if self.device.type == "cpu" else 32
        # An Apple GPU takes work from one thread at a time.
        self._one_at_a_time = threading.Lock() if self.device.type == "mps" else nullcontext()

    def __call__(self, images: Images) -> Encoded:
        mine = images[rank() % self.ranks :: self.ranks]
        failures = dict[int, str]()
        features = spilling((len(mine), self.backbone.feature_dim), np.float32)
        together: Any = on_each_rank if self.ranks > 1 else lambda work: work()
        keys = _content_keys(mine, failures)
        # All ranks have read each other's files before any writes to its own.
        missing = together(lambda: self.cache.fill(keys, features))
        together(lambda: self._add(mine, missing, features, failures))
        if self.ranks > 1:
            features, keys, failures = self._gathered(len(images), features, keys, failures)
        self.keys |= {x: key for row, key in keys.items() if isinstance(x := images[row], Path)}
        return Encoded(torch.from_numpy(features), failures)

    def seconds_for(self, images: Images) -> tuple[float, float]:
        """Estimate the time that `images` take, and the share of them that is cached.

        It embeds one batch at most, and stores nothing.
        """
        sample = images[:: 1 + len(images) // 200]
        began = time.perf_counter()
        keys = _content_keys(sample, {})
        reading = time.perf_counter() - began
        features = np.zeros((len(sample), self.backbone.feature_dim), np.float32)
        missing = list(self.cache.fill(keys, features))
        work = partial(self._embed, self._working_copy(), sample, features, {})
        began = time.perf_counter()
        list(_in_chunks("Embedding", work, missing[: self.rows_per_pass], self.rows_per_pass))
        each = (time.perf_counter() - began) / self.rows_per_pass
        threads = worker_threads() if self.device.type == "cpu" else 1
        seconds = (reading + each * len(missing) / threads) * len(images) / len(sample)
        return seconds, 1 - len(missing) / max(1, len(keys))

    def _working_copy(self) -> PretrainedBackbone:
        model = copy.deepcopy(self.backbone).eval().to(self.device)
        model.model.to(getattr(torch, self.precision))
        return model

    def _add(
        self, images: Images, keys: dict[int, str], features: np.ndarray, failures: dict[int, str]
    ) -> None:
        """Embed the rows in `keys`. Each batch is cached at once, so a kill loses no other."""
        if not keys:
            return
        self.cache.file.parent.mkdir(parents=True, exist_ok=True)
        # Another job with this share waits here, and then finds the work done.
        with waiting_for(self.cache.file.with_suffix(".lock"), "embedding"):
            rows = list(self.cache.fill(keys, features, only_own=True))
            model = self._working_copy()

            def work(batch: Sequence[int]) -> None:
                done = self._embed(model, images, features, failures, batch)
                self.cache.add({keys[row]: features[row] for row in done})

            deque(_in_chunks("Embedding", work, rows, self.rows_per_pass), maxlen=0)

    def _embed(
        self,
        model: PretrainedBackbone,
        images: Images,
        features: np.ndarray,
        failures: dict[int, str],
        rows: Sequence[int],
    ) -> list[int]:
        """Fill one batch of `rows` in `features`, and return those that could be read."""
        batch = np.zeros((self.rows_per_pass, model.side, model.side, 3), np.uint8)
        done = list[int]()
        for row in rows:
            try:
                batch[len(done)] = decode(images[row], model.framing)
                done.append(row)
            except UnreadableImage as error:
                failures[row] = str(error)
        with self._one_at_a_time, torch.inference_mode():
            inputs = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2) / 255
            features[done] = model(inputs)[: len(done)].float().cpu().numpy()
        return done

    def _gathered(
        self, count: int, mine: np.ndarray, *notes: dict[int, str]
    ) -> tuple[np.ndarray, dict[int, str], dict[int, str]]:
        """Join the ranks' features, a block at a time, and their two kinds of `notes` by row."""
        features = spilling((count, mine.shape[1]), np.float32)
        ranks = self.ranks
        for part in blocks(math.ceil(count / ranks)):
            for first, block in enumerate(from_all_ranks(partial(mine.__getitem__, part))):
                features[first::ranks][part] = block
        keys, failures = (
            {first + row * ranks: x for first, own in enumerate(kind) for row, x in own.items()}
            for kind in zip(*from_all_ranks(lambda: notes), strict=True)
        )
        return features, keys, failures


def _content_keys(images: Images, failures: dict[int, str]) -> dict[int, str]:
    def read(rows: Sequence[int]) -> dict[int, str]:
        keys = {}
        for row in rows:
            try:
                keys[row] = content_key(images[row])
            except UnreadableImage as error:
                failures[row] = str(error)
        return keys

    # Over small files, threads would only hand Python's lock back and forth.
    is_small = False
    with suppress(OSError, ValueError):  # Such a file is named below.
        sample = images[:: 1 + len(images) // 20]
        is_small = all(x.stat().st_size < 2**17 for x in sample if isinstance(x, Path))
    chunks = _in_chunks("Reading", read, range(len(images)), 256, 1 if is_small else None)
    return {row: key for chunk in chunks for row, key in chunk.items()}


def _in_chunks(
    description: str,
    work: Callable[[Sequence[int]], Result],
    rows: Sequence[int],
    size: int,
    threads: int | None = None,
) -> Iterator[Result]:
    """Run `work` on chunks of `rows`. Each core takes whole ones, and so waits for no other."""
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        threads or worker_threads(), initializer=torch.set_num_threads, initargs=(1,)
    )
    try:
        with progress_bar(description, len(rows), "image") as bar:
            # A few are queued at a time, since a million futures would fill the memory.
            queue = deque(pool.submit(work, each) for each in islice(chunks, 4 * worker_threads()))
            while queue:
                yield queue.popleft().result()
                bar.update(min(size, len(rows) - bar.n))
                queue.extend(pool.submit(work, each) for each in islice(chunks, 1))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)
