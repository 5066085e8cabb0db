"""From images to what a network trains on: pixels of one size, or a frozen backbone's features."""

import copy
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from byop_lightning.embedding.cache import FeatureCache
from byop_lightning.embedding.chunks import in_chunks
from byop_lightning.embedding.passes import Passes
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

            in_chunks("Decoding", fill, range(len(images)), size=64)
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

    def __call__(self, images: Images) -> Encoded:
        mine = images[rank() % self.ranks :: self.ranks]
        failures = dict[int, str]()
        features = spilling((len(mine), self.backbone.feature_dim), np.float32)
        together: Any = on_each_rank if self.ranks > 1 else lambda work: work()
        keys = _content_keys(mine, failures)
        # All ranks have read each other's files before any writes to its own.
        cache_keys = self._cache_keys(mine, keys)
        missing = together(lambda: self.cache.fill(cache_keys, features))
        if missing or self.ranks > 1:
            job = digest(list(cache_keys.values()))
            together(lambda: self._add(mine, missing, features, failures, job))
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
        passes = self._passes()
        rows = missing[: passes.rows_per_pass]
        began = time.perf_counter()
        passes.run(rows, partial(self._read, sample, {}), store=lambda *_: None)
        each = (time.perf_counter() - began) / max(1, len(rows))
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

    def _passes(self) -> Passes:
        model = copy.deepcopy(self.backbone).eval().to(self.device)
        model.model.to(getattr(torch, self.precision))
        return Passes(model, self.device)

    def _add(
        self,
        images: Images,
        keys: dict[int, str],
        features: np.ndarray,
        failures: dict[int, str],
        job: str,
    ) -> None:
        """Embed the rows in `keys`. Each batch is cached at once, so a kill loses no other.

        Args:
            job: A hash of all the images. Only another job on the same ones waits for this one.
        """
        if not keys:
            return

        def store(rows: list[int], batch: np.ndarray) -> None:
            features[rows] = batch
            self.cache.add({keys[row]: features[row] for row in rows})

        lock = self.cache.file.parent / "locks" / f"{digest(self.cache.file.name, job)}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(lock, "embedding"):
            rows = list(self.cache.fill(keys, features, only_own=True))
            if rows:
                self._passes().run(rows, partial(self._read, images, failures), store)

    def _read(self, images: Images, failures: dict[int, str], row: int) -> np.ndarray | None:
        try:
            return decode(images[row], self.backbone.framing, ranges=self.ranges)
        except UnreadableImage as error:
            failures[row] = str(error)
            return None

    def _gathered(
        self, count: int, mine: np.ndarray, *notes: dict[int, str]
    ) -> tuple[np.ndarray, dict[int, str], dict[int, str]]:
        """Join the ranks' features, a block at a time, and their two kinds of `notes` by row."""
        features = spilling((count, mine.shape[1]), np.float32)
        ranks = self.ranks
        for part in blocks(math.ceil(count / ranks)):
            for first, block in enumerate(from_all_ranks(partial(mine.__getitem__, part))):
                features[first::ranks][part] = block
        keys: dict[int, str] = {}
        failures: dict[int, str] = {}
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
    in_chunks("Reading", read, range(len(images)), size=256, threads=1 if is_small else None)
    return dict(sorted(keys.items()))
