"""From images to what a network trains on: pixels of one size, or a frozen backbone's features."""

import copy
import math
import time
import timeit
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from byop_lightning.embedding.cache import Entries, FeatureCache
from byop_lightning.embedding.extraction import INT8, NO_MERGING, POOLED, Extraction
from byop_lightning.embedding.extractor import Extractor, can_merge, can_round, widths_of
from byop_lightning.embedding.passes import FloatPasses, Passes, in_chunks
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.embedding.taps import Tap, find_taps
from byop_lightning.io.images.decoding import DECODING_VERSION, ImageSource, UnreadableImage, decode
from byop_lightning.io.images.depth import find_deep, measure_ranges
from byop_lightning.io.images.keys import content_key
from byop_lightning.io.images.viewing import PixelRanges
from byop_lightning.utils.blocks import blocks, spilling
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import choose_embedding_device, choose_precision, worker_threads
from byop_lightning.utils.ranks import from_all_ranks, on_each_rank, rank, world_size
from byop_lightning.utils.storage import cache_root, digest, waiting_for

if TYPE_CHECKING:
    from onnx import GraphProto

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

    Features are cached by the image's content, for each backbone, precision and pass.

    Args:
        precision: That of a float pass. The `extraction` says whether the pass is in 8 bits.
        is_shared: Every rank makes the same calls, and embeds its own share of the images.

    Attributes:
        extraction: Which output it gives, and from which pass. See `extracting`.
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
        self.cache_dir = cache_dir
        self._float_device = choose_embedding_device(accelerator)
        self._float_precision = choose_precision(precision, self._float_device)
        self.model_fingerprint = backbone.fingerprint()
        self.ranks = world_size() if is_shared else 1
        self.extraction = Extraction()
        self.keys: dict[Path, str] = {}
        self._latest_int8: dict[str, Passes] = {}

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.extraction.is_int8 else self._float_device

    @property
    def precision(self) -> str:
        return INT8 if self.extraction.is_int8 else self._float_precision

    @cached_property
    def taps(self) -> list[Tap]:
        return find_taps(self.backbone)

    @property
    def outputs(self) -> list[str]:
        """The names of all outputs that this model has."""
        return list(widths_of(self.backbone, self.taps))

    @property
    def feature_dim(self) -> int:
        return self._entries([self.extraction.features]).width

    def extracting(self, extraction: Extraction) -> Self:
        """Return an encoder for another output, or another pass, of the same model."""
        if not extraction.is_plain:
            require(
                extraction.features in self.outputs,
                f"The model {self.backbone.name} has no output {extraction.features}. Choose "
                f"from {', '.join(self.outputs)}.",
            )
        require(
            extraction.merging == NO_MERGING or can_merge(self.backbone),
            f"Only DINOv2 can merge patches, and {self.backbone.name} is another model. Leave "
            "merging out.",
        )
        require(
            not extraction.is_int8 or can_round(self.backbone),
            f"Only DINOv2 has a pass in 8 bits, and {self.backbone.name} is another model. Leave "
            "precision out.",
        )
        encoder = copy.copy(self)
        encoder.extraction = extraction
        return encoder

    @property
    def _name(self) -> str:
        inputs = digest(self.backbone.framing, self.backbone.order, DECODING_VERSION)[:8]
        return f"{self.model_fingerprint}-{inputs}-{self.precision}"

    @property
    def cache(self) -> FeatureCache:
        """The cache of this model's pass."""
        name = self._name
        if not self.extraction.is_plain:
            name += f"-merging_{self.extraction.merging}-{digest(self.outputs)[:8]}"
        share = f"{rank()}-of-{self.ranks}" if self.ranks > 1 else "all"
        return FeatureCache(cache_root(self.cache_dir) / "features", name=name, share=share)

    def __call__(self, images: Images) -> Encoded:
        features, failures = self._encode(images, self._entries([self.extraction.features]))
        return Encoded(torch.from_numpy(features), failures)

    def candidates(self, images: Images) -> tuple[dict[str, np.ndarray], dict[int, str]]:
        """Return each of the `outputs`, [N, its width], and the reason for each failure."""
        encoder = self.extracting(replace(self.extraction, keeps_candidates=True))
        entries = encoder._entries(self.outputs)
        features, failures = encoder._encode(images, entries)
        parts = np.split(features, np.cumsum(list(entries.widths.values()))[:-1], axis=1)
        return dict(zip(self.outputs, parts, strict=True)), failures

    def _entries(self, wanted: list[str]) -> Entries:
        """Lay out the entries of a pass that goes as far as the last of the `wanted` outputs."""
        taps = self._taps_until(wanted[-1])
        widths = widths_of(self.backbone, taps)
        if wanted[-1] != POOLED:
            del widths[POOLED]
        return Entries(widths, wanted)

    def _taps_until(self, output: str) -> list[Tap]:
        taps = [] if self.extraction.is_plain else self.taps
        count = next((i + 1 for i, tap in enumerate(taps) if output in tap.outputs), len(taps))
        return taps[:count]

    def _encode(self, images: Images, entries: Entries) -> tuple[np.ndarray, dict[int, str]]:
        mine = images[rank() % self.ranks :: self.ranks]
        failures = dict[int, str]()
        features = spilling((len(mine), entries.width), np.float32)
        together: Any = on_each_rank if self.ranks > 1 else lambda work: work()
        keys = _content_keys(mine, failures)
        # All ranks have read each other's files before any writes to its own.
        cache_keys = self._cache_keys(mine, keys)
        missing = together(lambda: self.cache.fill(cache_keys, features, entries))
        if missing or self.ranks > 1:
            job = digest(list(cache_keys.values()))
            together(lambda: self._add(mine, missing, features, failures, entries, job))
        if self.ranks > 1:
            features, keys, failures = self._gathered(len(images), features, keys, failures)
        for row, key in keys.items():
            image = images[row]
            if isinstance(image, Path):
                self.keys[image] = key
        return features, failures

    def seconds_for(self, images: Images) -> tuple[float, float]:
        """Estimate the time that `images` take, and the share of them that is cached.

        It embeds one batch at most, and stores nothing.
        """
        sample = _sample_of(images)
        began = time.perf_counter()
        keys = _content_keys(sample, {})
        reading = time.perf_counter() - began
        missing = self._missing(sample, keys)
        entries = self._entries([self.extraction.features])
        passes = self._passes(entries)
        rows = missing[: passes.rows_per_pass]
        began = time.perf_counter()
        passes.run(rows, partial(self._read, sample, {}), store=lambda *_: None)
        each = (time.perf_counter() - began) / max(1, len(rows))
        threads = worker_threads() if self.device.type == "cpu" else 1
        seconds = (reading + each * len(missing) / threads) * len(images) / len(sample)
        return seconds, 1 - len(missing) / max(1, len(keys))

    def cached_share(self, images: Images) -> float:
        """Estimate the share of `images` whose features are in the cache."""
        sample = _sample_of(images)
        keys = _content_keys(sample, {})
        return 1 - len(self._missing(sample, keys)) / max(1, len(keys))

    def _missing(self, images: Images, keys: dict[int, str]) -> list[int]:
        entries = self._entries([self.extraction.features])
        features = np.zeros((len(images), entries.width), np.float32)
        return list(self.cache.fill(self._cache_keys(images, keys), features, entries))

    def _cache_keys(self, images: Images, keys: dict[int, str]) -> dict[int, str]:
        """Add the range to the key of each deep image, since its feature depends on both."""
        if not self.ranges:
            return keys
        deep = find_deep(images)
        ending = digest(self.ranges)[:8]
        rows = [row for row in keys if isinstance(images[row], Path) and images[row] in deep]
        return keys | {row: f"{keys[row]}-{ending}" for row in rows}

    def network(self) -> tuple["Extractor | GraphProto", slice]:
        """Return the pass for an export, and where the chosen output lies among those it gives.

        It is a module in float32, or the graph of one image in 8 bits that suits any processor.
        """
        entries = self._entries([self.extraction.features])
        before = takewhile(lambda name: name != self.extraction.features, entries.widths)
        start = sum(entries.widths[name] for name in before)
        columns = slice(start, start + entries.width)
        if self.extraction.is_int8:
            return self._graph(entries, is_portable=True), columns
        return self._extractor(entries, torch.float32), columns

    def in_float32(self) -> Self:
        encoder = copy.copy(self)
        encoder._float_precision = "float32"
        return encoder

    def seconds_per_image(self) -> float:
        """Time the pass alone on this core, at the better of two tries."""
        passes = self._passes(self._entries([self.extraction.features]))
        side = self.backbone.side
        count = 1 if self.extraction.is_int8 else passes.rows_per_pass
        blanks = list(np.zeros((count, side, side, 3), np.uint8))
        times: list[float] = []
        in_chunks(
            "Trying the pass",
            lambda _: times.append(timeit.timeit(lambda: passes.start(blanks), number=1)),
            range(2),
            size=1,
            threads=1,
        )
        return min(times) / count

    def _layout(self, entries: Entries) -> dict[str, Any]:
        last = entries.wanted[-1]
        taps = self._taps_until(last)
        return {"taps": taps, "stops_early": last != POOLED, "merging": self.extraction.merging}

    def _extractor(self, entries: Entries, dtype: torch.dtype) -> Extractor:
        return Extractor(self.backbone, **self._layout(entries), dtype=dtype)

    def _graph(self, entries: Entries, is_portable: bool = False) -> "GraphProto":
        from byop_lightning.embedding.int8.network import Network
        from byop_lightning.embedding.int8.runtime import rounded_weights, saturates, unsigned

        backbone = self.backbone
        file = cache_root(self.cache_dir) / "models" / f"{self._name}.safetensors"
        weights = rounded_weights(backbone, file)
        if is_portable or saturates():
            weights = unsigned(weights)
        config = backbone.model.config
        return Network(weights, config, backbone.side, **self._layout(entries)).graph()

    def _passes(self, entries: Entries) -> Passes:
        if self.extraction.is_int8:
            from byop_lightning.embedding.int8.runtime import Int8Passes

            layout = repr(self._layout(entries))
            if layout not in self._latest_int8:
                self._latest_int8.clear()
                self._latest_int8[layout] = Int8Passes(self._graph(entries))
            return self._latest_int8[layout]
        model = self._extractor(entries, getattr(torch, self.precision))
        return FloatPasses(model.to(self.device), self.device)

    def _add(
        self,
        images: Images,
        keys: dict[int, str],
        features: np.ndarray,
        failures: dict[int, str],
        entries: Entries,
        job: str,
    ) -> None:
        """Embed the rows in `keys`. Each batch is cached at once, so a kill loses no other.

        Args:
            job: A hash of all the images. Only another job on the same ones waits for this one.
        """
        if not keys:
            return
        cache = self.cache

        def store(rows: list[int], batch: np.ndarray) -> None:
            packed = {row: entries.pack(outputs) for row, outputs in zip(rows, batch, strict=True)}
            cache.add({keys[row]: entry for row, entry in packed.items()})
            for row, entry in packed.items():
                # Round the features as the cache will, so that a later run gets the same values.
                features[row] = entries.unpack(entry)

        lock = cache.file.parent / "locks" / f"{digest(cache.file.name, job)}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(lock, "embedding"):
            rows = list(cache.fill(keys, features, entries, only_own=True))
            if rows:
                self._passes(entries).run(rows, partial(self._read, images, failures), store)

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


def _sample_of(images: Images) -> Images:
    return images[:: 1 + len(images) // 200]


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
