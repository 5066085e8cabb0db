"""From images to what a network trains on: pixels of one size, or a frozen backbone's features."""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from byop_lightning.embedding.cache import FeatureCache
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.functional.gathering import from_all_ranks, rank, world_size
from byop_lightning.images.decoding import (
    DECODING_VERSION,
    ImageSource,
    UnreadableImage,
    content_key,
    decode,
)
from byop_lightning.utils.hardware import choose_embedding_device, choose_precision, worker_threads
from byop_lightning.utils.progress import progress_bar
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
        self.side, self.channels = side, channels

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

    Features are cached by the image's content, in one SQLite file for each backbone and precision.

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
        self.backbone, self.is_shared = backbone, is_shared
        self.device = choose_embedding_device(accelerator)
        self.precision = choose_precision(precision, self.device)
        self.model_fingerprint = backbone.fingerprint()
        inputs = digest(backbone.framing, backbone.order, DECODING_VERSION)[:8]
        name = f"{self.model_fingerprint}-{inputs}-{self.precision}.sqlite"
        self.cache = FeatureCache(cache_root(cache_dir) / "features" / name)
        self.keys: dict[Path, str] = {}
        # Every pass has this many rows, so that rounding never depends on an image's company.
        self.rows_per_pass = 4 if self.device.type == "cpu" else 32

    def __call__(self, images: Images) -> Encoded:
        ranks = world_size() if self.is_shared else 1
        mine = images[rank() % ranks :: ranks]
        share = f"{rank()}-of-{ranks}" if ranks > 1 else "all"
        work = partial(self._encode, mine, share)
        parts = from_all_ranks(work) if ranks > 1 else [work()]
        features = np.empty((len(images), self.backbone.feature_dim), np.float32)
        failures: dict[int, str] = {}
        for first, (part, keys, failed) in enumerate(parts):
            features[first::ranks] = part
            failures |= {first + row * ranks: reason for row, reason in failed.items()}
            for row, key in keys.items():
                if isinstance(file := images[first + row * ranks], Path):
                    self.keys[file] = key
        return Encoded(torch.from_numpy(features), failures)

    def seconds_for(self, images: Images) -> tuple[float, float]:
        """Estimate the time that `images` take, and the share of them that is cached.

        It embeds one batch at most, and stores nothing.
        """
        sample = images[:: 1 + len(images) // 200]
        began, keys = time.perf_counter(), _content_keys(sample, {})
        reading = time.perf_counter() - began
        features = np.zeros((len(sample), self.backbone.feature_dim), np.float32)
        missing = list(self.cache.fill(keys, features) if self.cache.file.exists() else keys)
        batch, model = missing[: self.rows_per_pass], self._working_copy()
        began = time.perf_counter()
        list(self._embed(model, sample, batch, features, {}))
        each = (time.perf_counter() - began) / self.rows_per_pass
        threads = worker_threads() if self.device.type == "cpu" else 1
        seconds = (reading + each * len(missing) / threads) * len(images) / len(sample)
        return seconds, 1 - len(missing) / max(1, len(keys))

    def _working_copy(self) -> PretrainedBackbone:
        model = copy.deepcopy(self.backbone).eval().to(self.device)
        model.model.to(getattr(torch, self.precision))
        return model

    def _encode(
        self, images: Images, share: str
    ) -> tuple[np.ndarray, dict[int, str], dict[int, str]]:
        """The features [N, D], each row's key, and the reason for each failure."""
        failures: dict[int, str] = {}
        keys = _content_keys(images, failures)
        features = np.zeros((len(images), self.backbone.feature_dim), np.float32)
        if missing := self.cache.fill(keys, features):
            # Other jobs wait here, and then find the work done. A job's ranks have a lock each.
            with waiting_for(self.cache.file.with_suffix(f".{share}.lock"), "embedding"):
                missing = self.cache.fill(missing, features)
                for done in self._embed(
                    self._working_copy(), images, list(missing), features, failures
                ):
                    self.cache.add({keys[row]: features[row] for row in done})
        return features, keys, failures

    def _embed(
        self,
        model: PretrainedBackbone,
        images: Images,
        rows: list[int],
        features: np.ndarray,
        failures: dict[int, str],
    ) -> Iterator[list[int]]:
        """Fill `rows` of `features`, and yield them as they are done."""
        # An Apple GPU takes work from one thread at a time.
        one_at_a_time = threading.Lock() if self.device.type == "mps" else nullcontext()

        def embed(chunk: Sequence[int]) -> list[int]:
            pixels = {}
            for row in chunk:
                try:
                    pixels[row] = decode(images[row], model.framing)
                except UnreadableImage as error:
                    failures[row] = str(error)
            done = list(pixels)
            for start in range(0, len(done), self.rows_per_pass):
                part = done[start : start + self.rows_per_pass]
                batch = np.zeros((self.rows_per_pass, model.side, model.side, 3), np.uint8)
                batch[: len(part)] = [pixels[row] for row in part]
                with one_at_a_time, torch.inference_mode():
                    inputs = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2) / 255
                    features[part] = model(inputs)[: len(part)].float().cpu().numpy()
            return done

        return _in_chunks("Embedding", embed, rows, max(16, self.rows_per_pass))


def _content_keys(images: Images, failures: dict[int, str]) -> dict[int, str]:
    def read(rows: Sequence[int]) -> dict[int, str]:
        keys = {}
        for row in rows:
            try:
                keys[row] = content_key(images[row])
            except UnreadableImage as error:
                failures[row] = str(error)
        return keys

    chunks = _in_chunks("Reading", read, range(len(images)), 256)
    return {row: key for chunk in chunks for row, key in chunk.items()}


def _in_chunks(
    description: str, work: Callable[[Sequence[int]], Result], rows: Sequence[int], size: int
) -> Iterator[Result]:
    """Run `work` on chunks of `rows`. Each core takes whole ones, and so waits for no other."""
    chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
    threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(worker_threads(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        with progress_bar(description, len(rows), "image") as bar:
            for chunk, result in zip(chunks, pool.map(work, chunks), strict=True):
                bar.update(len(chunk))
                yield result
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)
