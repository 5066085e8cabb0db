"""A finished run on coloured squares, and ways to review it."""

from pathlib import Path

import numpy as np
from helpers import read_rows, run_command
from PIL import Image

from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.reviewed import ReviewedRun

KINDS = {"blue": 50, "yellow": 30, "dark": 20, "red": 15, "green": 0, "white": 0}
RED, GREEN, BLUE, YELLOW, DARK = range(1, 6)
"""The groups' ids: the known classes, and then the clusters by size."""
LABELS = {"red": "=red <b>", "green": "grün"}


def write_batch(home, sizes, batch="a"):
    """Add images to `home`, and to its features.npz. Each has its kind in its name."""
    random = np.random.default_rng(ord(batch))
    file = home / "features.npz"
    arrays = {key: list(value) for key, value in np.load(file).items()} if file.exists() else {}
    labeled = [(kind, label) for kind, label in LABELS.items() for _ in range(10) if not arrays]
    pool = [(kind, "") for kind, size in sizes.items() for _ in range(size)]
    for number, (kind, label) in enumerate(labeled + pool):
        color = np.array(Image.new("RGB", (1, 1), kind.replace("dark", "black")))[0, 0]
        pixels = (color + random.normal(0, 20, (12, 16, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(home / (name := f"{kind}_{batch}{number}.png"))
        feature = np.eye(24)[list(KINDS).index(kind)] + random.normal(0, 0.06, 24)
        for key, value in {"features": feature, "label": label, "path": name}.items():
            arrays.setdefault(key, []).append(value)
    np.savez(file, **arrays)


def run_on(home, folder, *overrides):
    data = ["data=features", f"data.file={home / 'features.npz'}", "epochs=1", "pretrain_epochs=1"]
    return run_command(*data, *overrides, f"hydra.run.dir={folder}")


def opened(folder="run"):
    run = ReviewedRun.open(RunFolder(Path(folder).absolute()))
    run.make_lasting()
    return run


def rows_of(run, kind):
    ids = run.review.images.ids
    return [row for row in run.review.images.pool.tolist() if kind_of(ids[row]) == kind]


def kind_of(name):
    return Path(name).name.partition("_")[0]


def labels_in(table, column="label"):
    """The labels that each kind of image has in a table."""
    found = {}
    for row in read_rows(table):
        found.setdefault(kind_of(row["id"]), set()).add(row[column])
    return found
