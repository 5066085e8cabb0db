"""Images whose class shows only in their centre, and a model with an inside to read."""

import numpy as np
from PIL import Image

KINDS = {
    "red": (170, 100, 100),
    "green": (100, 170, 100),
    "blue": (100, 100, 170),
    "yellow": (170, 170, 90),
}


def save_deep_model(folder):
    import torch
    from transformers import Dinov2Config, Dinov2Model, ViTImageProcessor

    torch.manual_seed(0)
    layout = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "mlp_ratio": 1}
    # Like the real one, it has position embeddings for more patches than it is given.
    config = Dinov2Config(**layout, patch_size=4, image_size=40, initializer_range=0.05)
    Dinov2Model(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def framed(kind, random):
    """A square of one kind's colour, in a frame of any colour."""
    pixels = np.zeros((32, 32, 3)) + random.integers(0, 256, 3)
    pixels[8:24, 8:24] = np.add(KINDS[kind], random.normal(0, 6, 3))
    return (pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


def write_framed(folder, sizes, seed=0):
    """Write a folder for each kind. Each image has its kind in its name."""
    random = np.random.default_rng(seed)
    for kind, size in sizes.items():
        (folder / kind).mkdir(parents=True)
        for number in range(size):
            Image.fromarray(framed(kind, random)).save(
                folder / kind / f"{kind}_{seed}-{number}.png"
            )
    return folder
