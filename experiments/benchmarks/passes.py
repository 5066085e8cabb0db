"""How far each cheaper pass moves the features, and how much quicker it is, in float32 on one core.

python -m experiments.benchmarks.passes FOLDER ...

Each FOLDER holds a folder of images for each class.
"""

import copy
import statistics
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor, nn
from torch.ao import quantization

from byop_lightning import PretrainedBackbone
from byop_lightning.embedding.encoders import PixelEncoder
from byop_lightning.embedding.extractor import Extractor
from byop_lightning.embedding.taps import find_taps
from byop_lightning.embedding.trials import change_between
from byop_lightning.utils.machine import keep_freed_memory
from experiments.benchmarks import measure

MODEL = "facebook/dinov2-small"
SAMPLE = 48
CALIBRATION = 4
"""So many other images of each set show int8 the ranges of the activations."""
IN_DOUBT = 0.25
"""The share of the images that the cascade embeds again."""


def calibrated_int8(extractor: Extractor, images: Tensor) -> Extractor:
    """Quantise the linear layers of all blocks but the first and the last, by channel."""
    extractor = copy.deepcopy(extractor)
    for block in extractor.backbone.model.encoder.layer[1:-1]:
        for parent in (block.attention, block.mlp):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.Linear):
                    child.qconfig = quantization.get_default_qconfig("x86")
                    setattr(parent, name, quantization.QuantWrapper(child))
    quantization.prepare(extractor, inplace=True)
    extractor(images)
    return quantization.convert(extractor, inplace=True)


def features_of(extractor: Extractor, images: Tensor) -> np.ndarray:
    outputs = torch.cat([extractor(batch) for batch in images.split(4)])
    return outputs[:, -extractor.backbone.feature_dim :].numpy()


def best_cascade(full: np.ndarray, cheap: np.ndarray) -> np.ndarray:
    """Mend the images that moved most. No rule of doubt could find them as well."""
    errors = np.linalg.norm(cheap - full, axis=1)
    is_mended = errors > np.quantile(errors, 1 - IN_DOUBT)
    return np.where(is_mended[:, None], full, cheap)


@torch.no_grad()
def main(folders: list[Path]) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    samples = {}
    calibration = []
    for folder in folders:
        paths = sorted(folder.glob("*/[!.]*"))
        rows = np.random.default_rng(0).permutation(len(paths))[: SAMPLE + CALIBRATION]
        images = PixelEncoder(224)([paths[row] for row in rows]).inputs / 255
        samples[folder.name] = images[:SAMPLE]
        calibration.append(images[SAMPLE:])

    backbone = PretrainedBackbone(MODEL)
    taps = find_taps(backbone)
    passes = {
        "The full pass": Extractor(backbone, []),
        "`light`": Extractor(backbone, taps, merging="light"),
        "`strong`": Extractor(backbone, taps, merging="strong"),
        "Calibrated int8": calibrated_int8(Extractor(backbone, []), torch.cat(calibration)),
        "`model.side=154`": Extractor(PretrainedBackbone(MODEL, side=154), []),
    }
    timed = [partial(features_of, each, calibration[0]) for each in passes.values()]
    rounds = [[measure.seconds(work) for work in timed] for _ in range(9)]
    speeds = {
        name: statistics.median(times[0] / times[place] for times in rounds)
        for place, name in enumerate(passes)
    }
    features = {
        name: [features_of(extractor, images) for images in samples.values()]
        for name, extractor in passes.items()
    }
    full = features.pop("The full pass")
    cascade = "`strong`, and the worst quarter again in full"
    features[cascade] = list(map(best_cascade, full, features["`strong`"]))
    speeds[cascade] = 1 / (1 / speeds["`strong`"] + IN_DOUBT)
    table = [
        [name, speeds[name], *(100 * x for x in map(change_between, full, each))]
        for name, each in features.items()
    ]
    print(tabulate(table, ["Pass", "Speed-up", *samples], "github", floatfmt=".2f"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # PyTorch is moving its quantisation to another package.
    main([Path(each) for each in sys.argv[1:]])
