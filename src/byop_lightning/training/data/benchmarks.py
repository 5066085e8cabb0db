"""The benchmarks, cut to a long tail."""

import logging
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from byop_lightning.training.data import sources
from byop_lightning.training.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.training.functional.splits import PROFILES, class_sizes
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import cache_root

log = logging.getLogger(__name__)


class Benchmark(NamedTuple):
    source: str
    num_base: int
    num_novel: int
    largest: int
    side: int
    channels: int = 3
    statistics: tuple[list[float], list[float]] | None = None


_CIFAR10 = [0.491, 0.482, 0.447], [0.202, 0.199, 0.201]
_CIFAR100 = [0.507, 0.487, 0.441], [0.267, 0.256, 0.276]
_TINY_IMAGENET = [0.480, 0.448, 0.398], [0.230, 0.227, 0.226]
BENCHMARKS = {
    "digits": Benchmark("digits", 5, 5, 140, 8, channels=1),
    "fashion_mnist": Benchmark("fashion_mnist", 5, 5, 1500, 28, channels=1),
    "cifar10": Benchmark("cifar10", 5, 5, 5000, 32, statistics=_CIFAR10),
    "cifar100_20": Benchmark("cifar100", 80, 20, 500, 32, statistics=_CIFAR100),
    "cifar100_50": Benchmark("cifar100", 50, 50, 500, 32, statistics=_CIFAR100),
    "tiny_imagenet": Benchmark("tiny_imagenet", 100, 100, 500, 64, statistics=_TINY_IMAGENET),
}


class BenchmarkDataModule(DiscoveryDataModule):
    """A benchmark with long-tailed base and novel training sets, and its balanced test set.

    Args:
        name: digits, fashion_mnist, cifar10, cifar100_20, cifar100_50 or tiny_imagenet.
        ir: The size of the largest class over that of the smallest.
        head_size: The size of the largest class, if not the benchmark's own.
        profile: How sizes fall: exponential, step, power or random.
        known_in_pool: The share of each base class that loses its labels.
        test_size: How many test images of each class to keep, if not all.
        root: Where data sets live. By default, `datasets` in the cache.
        cache_dir: Where decoded images are kept.
        **kwargs: `batch_size`, over all ranks, and the `seed` of the order and augmentation.
    """

    def __init__(
        self,
        name: str = "digits",
        ir: float = 10,
        head_size: int | None = None,
        profile: str = "exponential",
        known_in_pool: float = 0,
        test_size: int | None = None,
        root: str | Path | None = None,
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        require(
            name in BENCHMARKS, f"Unknown data set {name}. Choose from {', '.join(BENCHMARKS)}."
        )
        require(
            ir >= 1, f"ir must be at least 1, not {ir}. It is the largest class / the smallest."
        )
        require(
            profile in PROFILES, f"Unknown profile {profile}. Choose from {', '.join(PROFILES)}."
        )
        require(0 <= known_in_pool < 1, "data.known_in_pool must be at least 0 and below 1.")
        self.name = name
        self.benchmark = BENCHMARKS[name]
        super().__init__(self.benchmark.side, self.benchmark.channels, **kwargs)
        self.ir = ir
        self.profile = profile
        self.known_in_pool = known_in_pool
        self.head_size = self.benchmark.largest if head_size is None else head_size
        require(
            int(self.head_size * (1 / ir)) >= 1,
            f"At ir={ir}, with {self.head_size} images in the largest class, the smallest would "
            "get none. Lower ir, or raise data.head_size.",
        )
        self.test_size = test_size
        self.cache = cache_root(cache_dir)
        self.root = Path(root).expanduser() if root else self.cache / "datasets"

    def pixel_statistics(self, pixels: Tensor) -> tuple[list[float], list[float]]:
        return self.benchmark.statistics or super().pixel_statistics(pixels)

    def catalog(self) -> Catalog:
        source = sources.load(
            self.benchmark.source, self.side, self.channels, self.root, self.cache, self.passed_over
        )
        self.passed_over.tell()
        base, novel = self._divide(list(source.train))
        sizes = {
            name: size
            for names in (base, novel)
            for name, size in zip(
                names, class_sizes(len(names), self.head_size, self.ir, self.profile), strict=True
            )
        }
        for name, size in sizes.items():
            require(
                len(source.train[name].ids) >= size,
                f"The class {name} has {len(source.train[name].ids)} training images, and this "
                f"split needs {size}. Lower data.head_size, or raise ir.",
            )
        cuts = {name: sizes[name] - int(sizes[name] * self.known_in_pool) for name in base}

        def take(split: dict[str, sources.ClassImages], parts: dict[str, slice]) -> ImageSet:
            ids = [split[name].ids[part] for name, part in parts.items()]
            return ImageSet(
                np.concatenate([split[name].pixels[part] for name, part in parts.items()]),
                [each for of_class in ids for each in of_class],
                np.repeat(np.arange(len(parts)), list(map(len, ids))),
            )

        return Catalog(
            take(source.train, {name: slice(cuts[name]) for name in base}),
            take(source.train, {name: slice(cuts.get(name), sizes[name]) for name in sizes}),
            base,
            novel,
            take(source.test, {name: slice(self.test_size) for name in sizes}),
        )

    def _divide(self, names: list[str]) -> tuple[list[str], list[str]]:
        """The base classes and the novel ones."""
        split = self.benchmark.num_base
        expected = self.benchmark.num_base + self.benchmark.num_novel
        count = f"{self.name} has {expected} classes, but {self.root} holds {len(names)}."
        if self.name != "tiny_imagenet":
            require(len(names) == expected, f"{count} Check data.root.")
            return names[:split], names[split:]
        listed = files(__package__).joinpath("tiny_imagenet_novel.txt").read_text().split()
        base = [n for n in names if n not in listed]
        novel = [n for n in names if n in listed]
        require(base and novel, f"{count} It needs base and novel classes. Check data.root.")
        if len(names) != expected:
            log.warning("%s Scores will not compare with the paper's.", count)
        return base, novel
