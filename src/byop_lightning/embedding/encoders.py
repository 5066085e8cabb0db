"""From images to what a network trains on: pixels of one size, or a frozen backbone's features."""

import copy
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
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
from byop_lightning.io.images.depth import find_deep, measure_ranges
from byop_lightning.io.images.levels import PixelRanges
from byop_lightning.utils.blocks import blocks, spilling
from byop_lightning.utils.hardware import choose_embedding_device, choose_precision, worker_threads
from byop_lightning.utils.progress import progress_bar
from byop_lightning.utils.ranks import from_all_ranks, on_each_rank, rank, world_size
from byop_lightning.utils.storage import cache_root, digest, waiting_for

Images = Sequence[ImageSource] | np.ndarray


class Encoded(NamedTuple):
    inputs: Tensor
    """uint8 [N, channels, side, side] or float32 [N, D]. The row of a failure is zero."""
    failures: dict[int, str]
    """The reason for each image that could not be read."""


class Encoder:
    """Turns images into the inputs of a network.

    Attributes:
        ranges: How pixels of more than 8 bits are scaled. With None, each image has its own range.
    """

    ranges: PixelRanges | None = None

    def measure(self, images: Iterable[object], known: PixelRanges | None = None) -> None:
        """Choose one range for the deep ones among `images`, where none is `known` yet."""
        self.ranges = measure_ranges(find_deep(images), known or {})

    def __call__(self, images: Images) -> Encoded:
        raise NotImplementedError


class PixelEncoder(Encoder):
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
                        pixels[row] = decode(images[row], self.side, self.channels, self.ranges)
                    except UnreadableImage as error:
                        failures[row] = str(error)

            _in_chunks("Decoding", fill, range(len(images)), size=64)
        return Encoded(torch.from_numpy(pixels.transpose(0, 3, 1, 2).copy()), failures)


class FeatureEncoder(Encoder):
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
        missing = together(lambda: self.cache.fill(self._cache_keys(mine, keys), features))
        together(lambda: self._add(mine, missing, features, failures))
        if self.ranks > 1:
            features, keys, failures = self._gathered(len(images), features, keys, failures)
        for row, key in keys.items():
            image = images[row]
            if isinstance(image, Path):
                self.keys[image] = key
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
        missing = list(self.cache.fill(self._cache_keys(sample, keys), features))
        work = partial(self._embed, self._working_copy(), sample, features, {})
        began = time.perf_counter()
        _in_chunks("Embedding", work, missing[: self.rows_per_pass], size=self.rows_per_pass)
        each = (time.perf_counter() - began) / self.rows_per_pass
        threads = worker_threads() if self.device.type == "cpu" else 1
        seconds = (reading + each * len(missing) / threads) * len(images) / len(sample)
        return seconds, 1 - len(missing) / max(1, len(keys))

    def _cache_keys(self, images: Images, keys: dict[int, str]) -> dict[int, str]:
        """Add the range to the key of each deep image, since its feature depends on both."""
        if not self.ranges:
            return keys
        deep = find_deep(images)
        ending = digest(self.ranges)[:8]
        rows = [row for row in keys if isinstance(images[row], Path) and images[row] in deep]
        return keys | {row: f"{keys[row]}-{ending}" for row in rows}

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

            _in_chunks("Embedding", work, rows, size=self.rows_per_pass)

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
                batch[len(done)] = decode(images[row], model.framing, ranges=self.ranges)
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
        keys = {}
        failures = {}
        for first, (own_keys, own_failures) in enumerate(from_all_ranks(lambda: notes)):
            keys |= {first + row * ranks: key for row, key in own_keys.items()}
            failures |= {first + row * ranks: reason for row, reason in own_failures.items()}
        return features, keys, failures


def _content_keys(images: Images, failures: dict[int, str]) -> dict[int, str]:
    keys = {}

    def read(rows: Sequence[int]) -> None:
        for row in rows:
            try:
                keys[row] = content_key(images[row])
            except UnreadableImage as error:
                failures[row] = str(error)

    # Over small files, threads would only hand Python's lock back and forth.
    is_small = False
    with suppress(OSError, ValueError):  # Such a file is named below.
        sample = images[:: 1 + len(images) // 20]
        is_small = all(x.stat().st_size < 2**17 for x in sample if isinstance(x, Path))
    _in_chunks("Reading", read, range(len(images)), size=256, threads=1 if is_small else None)
    return dict(sorted(keys.items()))


def _in_chunks(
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
