"""Caltech-UCSD Birds 200, with the known classes of the Semantic Shift Benchmark."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from byop_lightning.training.data.own_benchmarks import ClassFoldersDataModule
from byop_lightning.training.data.sources import Source
from byop_lightning.utils.errors import require


class CubDataModule(ClassFoldersDataModule):
    """CUB, whose class folders are named as in `001.Black_footed_Albatross`.

    Args:
        folder: The unpacked `CUB_200_2011`. Its own division into training and test images is
            used. A plain folder of such classes, or of some of them, does as well.
        ir: The size of the largest class over that of the smallest. At 1, all images stay.
        **kwargs: Those of `LongTailDataModule`.
    """

    def __init__(self, folder: str | Path, ir: float | None = 1, **kwargs: Any) -> None:
        require(folder, "data=gcd_cub needs data.folder=DIR, which is the unpacked CUB_200_2011.")
        super().__init__(folder, ir=None if ir == 1 else ir, **kwargs)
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
