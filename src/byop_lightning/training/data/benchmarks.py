"""The benchmarks, cut to a long tail."""

import logging
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from byop_lightning.training.data import sources
from byop_lightning.training.data.long_tail import LongTailDataModule
from byop_lightning.utils.errors import require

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


class BenchmarkDataModule(LongTailDataModule):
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
        self.name = name
        self.benchmark = BENCHMARKS[name]
        super().__init__(
            ir=ir,
            head_size=self.benchmark.largest if head_size is None else head_size,
            profile=profile,
            known_in_pool=known_in_pool,
            test_size=test_size,
            cache_dir=cache_dir,
            side=self.benchmark.side,
            channels=self.benchmark.channels,
            **kwargs,
        )
        self.shares_pixel_range = False
        self.root = Path(root).expanduser() if root else self.cache / "datasets"

    def pixel_statistics(self, pixels: Tensor) -> tuple[list[float], list[float]]:
        return self.benchmark.statistics or super().pixel_statistics(pixels)

    def source(self) -> sources.Source:
        return sources.load(
            self.benchmark.source, self.side, self.channels, self.root, self.cache, self.passed_over
        )

    def divide(self, source: sources.Source) -> tuple[list[str], list[str]]:
        """Return the base classes and the novel ones, in the benchmark's own order."""
        names = list(source.train)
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
