"""Cutting any labelled data set to a benchmark with a long tail.

Axes: N images, D features.
"""

import bisect
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from byop_lightning.clustering.inputs import check_rows, untensored
from byop_lightning.io.images.arrays import as_images, ids_of
from byop_lightning.training.data.module import Catalog, DiscoveryDataModule, ImageSet
from byop_lightning.training.data.sources import ClassImages, Source
from byop_lightning.utils.errors import require
from byop_lightning.utils.labels import label_values
from byop_lightning.utils.storage import cache_root

log = logging.getLogger(__name__)

PROFILES = ("exponential", "step", "power", "random")
REFERENCE_RATIO = 10
"""`head_size="auto"` is the most that the data allows at this ratio."""
MIN_SHARE_OF_SIZE = 0.8
"""A ratio that allows less than this share of that size is refused."""
HELD_OUT_SHARE = 0.2
"""Without a test set, this share of each class becomes one, taken from its end."""


def class_sizes(
    num_classes: int, largest: int, ratio: float, profile: str = "exponential"
) -> list[int]:
    """Sizes that fall from `largest` to `largest / ratio`. The paper's profile is exponential."""
    if num_classes == 1:
        return [largest]
    ranks = np.arange(num_classes)
    # How far down each class lies, from 0 to 1, on a logarithmic scale.
    depths = {
        "exponential": ranks / (num_classes - 1),
        "step": ranks >= num_classes / 2,
        "power": np.log(ranks + 1) / np.log(num_classes),
        "random": np.random.default_rng(0).permutation(
            np.r_[0, np.random.default_rng(1).random(num_classes - 2), 1]
        ),
    }[profile]
    return [int(largest * (1 / ratio) ** float(depth)) for depth in depths]


class LongTailDataModule(DiscoveryDataModule):
    """Cuts a data set of your own into a long-tailed benchmark. A subclass writes `load`.

    The classes are divided into base and novel ones. In each part, the class with the most images
    comes first, and the sizes fall from there. Novel labels serve for the scores alone.

    Args:
        ir: The size of the largest class over that of the smallest. With None, every class keeps
            all its images.
        head_size: The size of the largest class. `"auto"` is the most that the data allows at a
            ratio of 10, so that other ratios compare. It may be a fifth less at a lower ratio. None
            is the most at this ratio.
        profile: How sizes fall: exponential, step, power or random.
        known_in_pool: The share of each base class that loses its labels.
        test_size: How many test images of each class to keep, if not all.
        num_base: How many classes are base classes, from the first by name. By default half.
        novel_classes: The names of the novel classes, in place of `num_base`.
        novel_ir: The ratio among the novel classes, if it differs from `ir`.
        holdout_base: So many base classes become the novel ones, and the real novel ones are left
            out. They are spread evenly over the ranks, and keep their sizes.
        cache_dir: Where decoded images are kept.
        **kwargs: The `side` in pixels to which images are resized, `batch_size` and `seed`.
    """

    def __init__(
        self,
        ir: float | None = 10,
        head_size: int | Literal["auto"] | None = "auto",
        profile: str = "exponential",
        known_in_pool: float = 0,
        test_size: int | None = None,
        num_base: int | None = None,
        novel_classes: Sequence[Any] | None = None,
        cache_dir: str | Path | None = None,
        novel_ir: float | None = None,
        holdout_base: int | None = None,
        **kwargs: Any,
    ) -> None:
        require(
            ir is None or ir >= 1,
            f"ir must be at least 1, not {ir}. It is the largest class / the smallest.",
        )
        require(
            profile in PROFILES, f"Unknown profile {profile}. Choose from {', '.join(PROFILES)}."
        )
        require(0 <= known_in_pool < 1, "data.known_in_pool must be at least 0 and below 1.")
        require(
            num_base is None or novel_classes is None,
            "Give data.num_base or data.novel_classes, but not both.",
        )
        require(novel_ir is None or novel_ir >= 1, f"novel_ir must be at least 1, not {novel_ir}.")
        require(
            ir or novel_ir or (head_size in (None, "auto") and profile == "exponential"),
            "data.ir=null keeps every class's size, so it takes no head_size and no profile.",
        )
        super().__init__(**kwargs)
        self.holdout_base = holdout_base
        self.ir = (ir or 1) if novel_ir else ir
        self.novel_ir = novel_ir or self.ir
        self.head_size = head_size
        self.profile = profile
        self.known_in_pool = known_in_pool
        self.test_size = test_size
        self.cache = cache_root(cache_dir)
        self.shares_pixel_range = True
        self._num_base = num_base
        self._novel_classes = novel_classes
        if isinstance(head_size, int):
            self._check_smallest(head_size)

    def load(self, split: str) -> tuple[Any, Any] | None:
        """Return the inputs and the classes of the split `"train"` or `"test"`.

        The inputs are a matrix of features [N, D], or any images that `ArrayDataModule` takes. With
        None for `"test"`, the last fifth of each class is held out.
        """
        raise NotImplementedError

    def source(self) -> Source:
        """Return the inputs by class."""
        loaded = self.load("train")
        require(loaded is not None, f"{type(self).__name__}.load gave nothing for train.")
        train = _by_class(*loaded, split="train")  # type: ignore[misc]
        loaded = self.load("test")
        if loaded is None:
            return _held_out(train)
        test = _by_class(*loaded, split="test")
        odd = sorted(train.keys() ^ test.keys())
        require(not odd, f"The class {''.join(odd[:1])} needs both training and test images.")
        return Source(train=train, test=test)

    def divide(self, source: Source) -> tuple[list[str], list[str]]:
        """Return the base classes and the novel ones, each from the largest."""
        base, novel = self._divide_as_asked(list(source.train))

        def by_size(part: list[str]) -> list[str]:
            return sorted(part, key=lambda name: -len(source.train[name].ids))

        return by_size(base), by_size(novel)

    @property
    def _is_division_given(self) -> bool:
        return self._num_base is not None or self._novel_classes is not None

    def _divide_as_asked(self, names: list[str]) -> tuple[list[str], list[str]]:
        if self._novel_classes is None:
            num_base = len(names) // 2 if self._num_base is None else self._num_base
            novel = names[num_base:]
        else:
            novel = list(dict.fromkeys(map(str, self._novel_classes)))
            unknown = [name for name in novel if name not in names]
            require(not unknown, f"data.novel_classes has {unknown[:1]}, which is no class here.")
        base = [name for name in names if name not in novel]
        require(
            base and novel,
            f"A benchmark needs base and novel classes, and this has {len(base)} and "
            f"{len(novel)}. Check the data, and data.num_base.",
        )
        return base, novel

    def catalog(self) -> Catalog:
        source = self.source()
        self.passed_over.tell()
        base, novel = self.divide(source)
        available = {name: len(source.train[name].ids) for name in base + novel}
        sizes = available if self.ir is None else self._sizes(base, novel, available)
        if self.holdout_base:
            base, novel = _hold_out(base, self.holdout_base)
            sizes = {name: sizes[name] for name in base + novel}
        cuts = {name: sizes[name] - int(sizes[name] * self.known_in_pool) for name in base}
        pool = {name: slice(cuts.get(name), sizes[name]) for name in sizes}
        return Catalog(
            labeled=_take(source.train, {name: slice(cuts[name]) for name in base}),
            unlabeled=_take(source.train, pool),
            base_names=base,
            novel_names=novel,
            test=_take(source.test, {name: slice(self.test_size) for name in sizes}),
        )

    def _sizes(
        self, base: list[str], novel: list[str], available: dict[str, int]
    ) -> dict[str, int]:
        ratios = (self.ir or 1, self.novel_ir or 1)

        def sizes_at(head_size: int, ratios: tuple[float, float]) -> dict[str, int]:
            sizes: dict[str, int] = {}
            for names, ratio in zip([base, novel], ratios, strict=True):
                part = class_sizes(len(names), head_size, ratio, self.profile)
                sizes.update(zip(names, part, strict=True))
            return sizes

        def most_allowed(ratios: tuple[float, float]) -> int:
            def is_too_large(head_size: int) -> bool:
                sizes = sizes_at(head_size, ratios)
                return any(size > available[name] for name, size in sizes.items())

            candidates = range(max(available.values()) + 1)
            return bisect.bisect(candidates, False, key=is_too_large) - 1

        head_size = self.head_size
        if not isinstance(head_size, int):
            most = most_allowed(ratios)
            self._check_smallest(most)
            wanted = most_allowed((REFERENCE_RATIO, REFERENCE_RATIO)) if head_size else most
            head_size = min(wanted, most)
            require(
                head_size >= max(*ratios, MIN_SHARE_OF_SIZE * wanted),
                f"The classes are too uneven for one size at all ratios: at ir={self.ir:g} the "
                f"largest can keep {most} images, and at ir={REFERENCE_RATIO} it can keep "
                f"{wanted}. Give one data.head_size to all ratios that you compare, or "
                "data.head_size=null for the most at each.",
            )
            log.info("At ir=%g, the largest class keeps %d images.", self.ir, head_size)
        sizes = sizes_at(head_size, ratios)
        for name, size in sizes.items():
            require(
                available[name] >= size,
                f"The class {name} has {available[name]} training images, and this "
                f"split needs {size}. Lower data.head_size, or raise ir.",
            )
        return sizes

    def _check_smallest(self, head_size: int) -> None:
        ratio = max(self.ir or 1, self.novel_ir or 1)
        require(
            self.ir is None or int(head_size * (1 / ratio)) >= 1,
            f"At ir={ratio}, with {head_size} images in the largest class, the smallest would "
            "get none. Lower ir, or raise data.head_size.",
        )


def _hold_out(base: list[str], count: int) -> tuple[list[str], list[str]]:
    """Divide the `base` classes, so that `count` of them form a long tail of their own."""
    require(
        0 < count < len(base),
        f"data.holdout_base must leave a base class, and this data has {len(base)}. Lower it.",
    )
    held_out = [base[int((place + 0.5) * len(base) / count)] for place in range(count)]
    return [name for name in base if name not in held_out], held_out


def _by_class(inputs: Any, classes: Any, split: str) -> dict[str, ClassImages]:
    """Group features or images by their classes, which are sorted."""
    values = label_values(classes).tolist()
    if getattr(inputs, "ndim", None) == 2:
        items = np.array(untensored(inputs), np.float32)
        ids = [f"{split}/{row}" for row in range(len(items))]
        check_rows(items, f"the {split} features")
    else:
        images = as_images(inputs, f"the {split} set")[0]
        ids = ids_of(images, prefix=f"{split}/")
        items = np.fromiter(images, object, len(images))
    require(
        len(values) == len(items),
        f"The {split} set has {len(items)} inputs and {len(values)} classes. Give one for each.",
    )
    rows = defaultdict(list)
    for row, value in enumerate(values):
        rows[value].append(row)
    without_class = rows.pop(None, [])
    if without_class:
        log.warning("Left out %d rows of the %s set that have no class.", len(without_class), split)
    return {
        str(value): ClassImages(items[rows[value]], [ids[row] for row in rows[value]])
        for value in sorted(rows, key=_natural_order)
    }


def _natural_order(name: Any) -> tuple[bool, Any]:
    """Sort the class 2 before the class 10, be they numbers or text."""
    return (False, int(name)) if str(name).isdecimal() else (True, str(name))


def _held_out(classes: dict[str, ClassImages]) -> Source:
    train = {}
    test = {}
    for name, (items, ids) in classes.items():
        if len(ids) < 2:
            log.warning("Left out the class %s, whose one image cannot both train and test.", name)
            continue
        cut = len(ids) - max(1, int(HELD_OUT_SHARE * len(ids)))
        train[name] = ClassImages(items[:cut], ids[:cut])
        test[name] = ClassImages(items[cut:], ids[cut:])
    return Source(train=train, test=test)


def _take(classes: dict[str, ClassImages], parts: dict[str, slice]) -> ImageSet:
    """Join a part of each class. The classes are numbered in the order of `parts`."""
    ids = [classes[name].ids[part] for name, part in parts.items()]
    items = np.concatenate([classes[name].pixels[part] for name, part in parts.items()])
    images: Any = items
    if items.ndim < 3:
        images = [None] * len(items) if items.ndim == 2 else list(items)
    return ImageSet(
        images=images,
        ids=[name for of_class in ids for name in of_class],
        classes=np.repeat(np.arange(len(parts)), list(map(len, ids))),
        features=items if items.ndim == 2 else None,
    )
