"""A finished run on coloured squares, and ways to look at it."""

import csv
from pathlib import Path

import numpy as np
from helpers import read_rows, run_command
from PIL import Image

from byop_lightning.project.project import Project, workspace_of

KINDS = {"blue": 50, "yellow": 30, "dark": 20, "red": 15, "green": 0, "white": 0}
LABELS = {"red": "=red <b>", "green": "grün"}
RED = LABELS["red"]
BLUE = "cluster_000"
YELLOW = "cluster_001"
DARK = "cluster_002"
JUNK = "(junk)"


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
        name = f"{kind}_{batch}{number}.png"
        Image.fromarray(pixels).save(home / name)
        feature = np.eye(24)[list(KINDS).index(kind)] + random.normal(0, 0.06, 24)
        for key, value in {"features": feature, "label": label, "path": name}.items():
            arrays.setdefault(key, []).append(value)
    np.savez(file, **arrays)


def run_on(home, folder, *overrides):
    data = ["data=features", f"data.file={home / 'features.npz'}"]
    return run_command(*data, *overrides, f"hydra.run.dir={folder}")


def kind_of(name):
    return Path(name).name.partition("_")[0]


def ids_of(project, kind):
    """List the images of one kind that came without a label."""
    catalog = workspace_of(project).labels.catalog
    return [catalog.ids[row] for row in catalog.pool if kind_of(catalog.ids[row]) == kind]


def num_actions(folder="run"):
    """Count the actions that stand, beside the start."""
    return len(workspace_of(Project.open(folder)).history.done) - 1


def labels_of(project):
    return project.table().set_index("id")["label"]


def labels_in(table, column="label"):
    """Collect the labels that each kind of image has in a table."""
    found = {}
    for row in read_rows(table):
        found.setdefault(kind_of(row["id"]), set()).add(row[column])
    return found


def save_table(path, rows, **options):
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)
