"""The benchmarks: public data sets, and a user's class folders or features, cut to a long tail."""

import logging
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from byop_lightning.io.class_folders import split_folders
from byop_lightning.io.feature_files import FeatureFile, read_features
from byop_lightning.io.tables.columns import LABEL_NAMES, TableSettings
from byop_lightning.io.tables.joining import join_table
from byop_lightning.io.walking import existing_folder, find_classes
from byop_lightning.training.data import sources
from byop_lightning.training.data.long_tail import LongTailDataModule
from byop_lightning.training.data.sources import Source
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute

log = logging.getLogger(__name__)

_TEST_WORDS = ("test", "val", "valid", "validation")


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
    """Cuts a public benchmark into long-tailed base and novel sets, with its balanced test set.

    Args:
        name: digits, fashion_mnist, cifar10, cifar100_20, cifar100_50 or tiny_imagenet.
        ir: The size of the largest class over that of the smallest.
        head_size: The size of the largest class, if not the benchmark's own.
        profile: How sizes fall: exponential, step, power or random.
        known_in_pool: The share of each base class that loses its labels.
        test_size: How many test images of each class to keep, if not all.
        root: Where data sets live. By default, `datasets` in the cache.
        cache_dir: Where decoded images are kept.
        **kwargs: Those of `LongTailDataModule`, but for `side`.

    Examples:
        >>> data = BenchmarkDataModule("digits", ir=10)
        >>> data.setup()
        >>> data.num_base, len(data.novel_sizes)
        (5, 5)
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
            head_size=head_size
            if isinstance(head_size, int) or ir is None
            else self.benchmark.largest,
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
        if self._is_division_given:
            return self._divide_as_asked(names)
        if self.name != "tiny_imagenet":
            return names[:split], names[split:]
        listed = files(__package__).joinpath("tiny_imagenet_novel.txt").read_text().split()
        base = [n for n in names if n not in listed]
        novel = [n for n in names if n in listed]
        require(base and novel, f"{count} It needs base and novel classes. Check data.root.")
        if len(names) != expected:
            log.warning("%s Scores will not compare with the paper's.", count)
        return base, novel


class ClassFoldersDataModule(LongTailDataModule):
    """Makes a long-tailed benchmark of any images that lie in a folder for each class.

    Args:
        folder: It holds the classes' folders, or `train` and a split such as `test` that do.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(self, folder: str | Path, **kwargs: Any) -> None:
        require(folder, "data=class_folders needs data.folder=DIR.")
        super().__init__(**kwargs)
        self.folder = existing_folder(folder, "data.folder")

    def load(self, split: str) -> tuple[list[Path], list[str]] | None:
        train, test = split_folders(self.folder)
        folder = train if split == "train" else test
        if folder is None:
            return None
        classes = find_classes(folder, self.passed_over)
        require(classes, f"{folder} needs a folder of images for each class. Check data.folder.")
        paths = [path for images in classes.values() for path in images]
        return paths, [name for name, images in classes.items() for _ in images]


class ClassFeaturesDataModule(LongTailDataModule):
    """Makes a long-tailed benchmark of any embeddings whose classes are known.

    Args:
        file: A `.npy`, `.npz` or Parquet file. If it has a column `split`, the rows with `test` or
            `val` in it are the test set.
        labels: A table of the classes, if `file` has no column such as `classes` or `label`.
        label_column: The column of classes, where its name is not a usual one.
        encoding: The encoding of a table that is text.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(
        self,
        file: str | Path,
        labels: str | Path | None = None,
        label_column: str | int | None = None,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        require(file, "data=class_features needs data.file=FILE, which is .npy, .npz or .parquet.")
        super().__init__(**kwargs)
        self.file = absolute(file)
        self.label_file = absolute(labels) if labels else None
        self.settings = TableSettings(label_column=label_column, encoding=encoding)

    def load(self, split: str) -> tuple[np.ndarray, np.ndarray] | None:
        source = self._source
        is_test = np.zeros(len(source.features), bool)
        place = source.table.find("split")
        if place is not None:
            is_test = np.isin([cell.casefold() for cell in source.table.column(place)], _TEST_WORDS)
        rows = is_test if split == "test" else ~is_test
        return (source.features[rows], self._classes[rows]) if rows.any() else None

    @cached_property
    def _source(self) -> FeatureFile:
        return read_features(self.file)

    @cached_property
    def _classes(self) -> np.ndarray:
        table = self._source.table
        if self.label_file:
            size = len(self._source.features)
            classes = join_table(self.label_file, table, size, self.settings).labels
        else:
            places = self.settings.columns("label_column", self.file, table.header)
            known = (*LABEL_NAMES, "y")
            places = places or [place for place, name in enumerate(table.names) if name in known]
            # A file may hold a few given labels beside the true classes.
            columns = [table.labels([place]) for place in places]
            fullest = min((column.count("") for column in columns), default=0)
            columns = [column for column in columns if column.count("") == fullest]
            require(
                all(column == columns[0] for column in columns),
                f"{self.file} has several columns of classes. Choose one with data.label_column.",
            )
            classes = columns[0] if columns else None
        self.settings.check_used()
        if not classes:
            raise InputError(
                f"{self.label_file or self.file} has no column of classes. Name it with "
                "data.label_column, or give a table as data.labels."
            )
        return np.array(classes, object)


class CubDataModule(ClassFoldersDataModule):
    """Makes a benchmark of CUB, whose folders are named as in `001.Black_footed_Albatross`.

    Args:
        folder: The unpacked `CUB_200_2011`. Its own division into training and test images is
            used. A plain folder of such classes, or of some of them, does as well.
        ir: The size of the largest class over that of the smallest. At 1, all images stay,
            unless `head_size` is given.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(self, folder: str | Path, ir: float | None = 1, **kwargs: Any) -> None:
        require(folder, "data=gcd_cub needs data.folder=DIR, which is the unpacked CUB_200_2011.")
        keeps_all = ir == 1 and not isinstance(kwargs.get("head_size"), int)
        super().__init__(folder, ir=None if keeps_all else ir, **kwargs)
        self.root = self.folder
        if (self.root / "images").is_dir():
            self.folder = self.root / "images"

    def load(self, split: str) -> tuple[list[Path], list[str]] | None:
        lists = [self.root / "images.txt", self.root / "train_test_split.txt"]
        if not all(each.is_file() for each in lists):
            return super().load(split)
        names, is_training = (pd.read_csv(x, sep=" ", header=None, index_col=0)[1] for x in lists)
        paths = [self.folder / name for name in names[is_training == int(split == "train")]]
        return paths, [path.parent.name for path in paths]

    def divide(self, source: Source) -> tuple[list[str], list[str]]:
        if self._is_division_given:
            return super().divide(source)
        known = files(__package__).joinpath("cub_known.txt").read_text().split()
        numbers = {name: name.partition(".")[0] for name in source.train}
        odd = [name for name, number in numbers.items() if not number.isdecimal()]
        require(
            not odd,
            f"{self.folder} is not CUB: the class {''.join(odd[:1])} does not begin with its "
            "number. Check data.folder, or use data=class_folders.",
        )
        self._novel_classes = [name for name in numbers if str(int(numbers[name])) not in known]
        return super().divide(source)
