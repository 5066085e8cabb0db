"""Turn a folder of class folders into a set that the benchmarks read.

python -m experiments.pools.embedding IMAGES OUT.npz [MOST]

With MOST, only so many images of each class are taken, the first by name.
"""

import sys
from pathlib import Path

import numpy as np

from byop_lightning import embed
from byop_lightning.utils.machine import keep_freed_memory

VISIBLE = "[!.]*"
"""The pattern of names that are not hidden, as .DS_Store is."""


def main(images: Path, out: Path, most: int | None) -> None:
    keep_freed_memory()
    folders = sorted(images.glob(VISIBLE))
    paths = [path for folder in folders for path in sorted(folder.glob(VISIBLE))[:most]]
    np.savez(
        out,
        features=embed(paths).astype(np.float16),
        classes=[path.parent.name for path in paths],
        files=[path.relative_to(images).as_posix() for path in paths],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else None)
