"""Write samples of CIFAR-100 and Fashion-MNIST as folders of images, for features.py.

python -m experiments.pools.samples IMAGES

They are the first 25 test images of each class of CIFAR-100, and the first 150 of Fashion-MNIST's.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from byop_lightning.config.composing import compose
from byop_lightning.runner.preparation import make_data

SAMPLES = {"cifar100": ("cifar100_20", 25), "fashion": ("fashion_mnist", 150)}


def main(images: Path) -> None:
    for name, (data, most) in SAMPLES.items():
        test = make_data(compose([f"data={data}", "ir=1"])).listing.test
        counts: Counter[int] = Counter()
        for pixels, label in zip(test.images, test.classes.tolist(), strict=True):
            counts[label] += 1
            if counts[label] <= most:
                path = images / name / f"{label:02d}" / f"{label:02d}-{counts[label]:03d}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.squeeze(pixels)).save(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
