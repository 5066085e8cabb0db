import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from byop_lightning.cli.main import main
from byop_lightning.config.composing import compose
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.pipeline import Training
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.training.callbacks import Monitor
from byop_lightning.training.networks.backbones import CachedFeatures
from byop_lightning.utils.logs import hush_lightning

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
PAPER_EXPERIMENTS = ["uno", "uno_byop", "comex", "comex_byop"]
EXPERIMENTS = [*PAPER_EXPERIMENTS, "rs", "rs_plus", "ncl", "adaptive", "simgcd_byop"]
ONE_OF_EACH_KIND = ["uno_byop", "comex_byop", "ncl", "adaptive", "simgcd_byop"]
SMALL = [
    "data.head_size=30",
    "data.test_size=10",
    "batch_size=32",
    "precision=float32",
    "accelerator=cpu",
    "heads.hidden_dim=32",
    "heads.projection_dim=16",
]
SHORT = [*SMALL, "pretrain_epochs=2", "epochs=8"]
LAPTOP = ["recipe=laptop", "stages.discovery.batching.min_steps=3", "backbone.widths=[8,8,8,16]"]
COLORS = {
    "labeled/=red <b>": ((220, 30, 30), 8),
    "labeled/Vögel 鳥": ((30, 200, 30), 6),
    "unlabeled/blue": ((30, 30, 220), 30),
    "unlabeled/more/yellow": ((230, 230, 20), 16),
    "unlabeled/more/dark": ((25, 25, 25), 12),
}


def short(experiment):
    """Overrides under which every queue fills and every term is active within a few steps."""
    extra = {
        "comex": ["method.queue_size=10"],
        "byop": ["prior.warmup_epochs=0", "prior.queue_size=10"],
        "adaptive": [
            "stages.fine_clusters.epochs=2",
            "prior.refresh_every=3",
            "num_novel=auto",
            "open_pool=true",
        ],
        "simgcd": ["open_pool=true", "data.known_in_pool=0.3"],
        "rs": ["rotation_epochs=1"],
        "ncl": ["rotation_epochs=1", "method.queue_size=60"],
    }
    chosen = [each for part in experiment.split("_") for each in extra.get(part, [])]
    return [f"experiment={experiment}", *SHORT, *chosen]


def run_command(*arguments):
    return main([str(each) for each in arguments])


def plan_of(*overrides, checkpoint=None, **images):
    hush_lightning()
    return embed_data(plan_run(compose(overrides), images, checkpoint))


def train(plan, folder=None, monitor=None):
    """Run all stages, and write no results."""
    with tempfile.TemporaryDirectory() as scratch:
        return Training(plan, RunFolder(folder or Path(scratch)), monitor or Monitor()).run()


def identity_backbone(dim=6):
    return CachedFeatures([0.0] * dim, [1.0] * dim)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def paint_photos(root):
    """Noisy squares of five colours, two of them labelled."""
    random = np.random.default_rng(0)
    for folder, (color, count) in COLORS.items():
        (root / folder).mkdir(parents=True)
        for number in range(count):
            pixels = (color + random.normal(0, 12, (20, 24, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{number}.png")
    return root


def folder_overrides(root):
    return [
        "data=folder",
        f"data.labeled={root / 'labeled'}",
        f"data.unlabeled={root / 'unlabeled'}",
    ]


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in Path(root).rglob("*")}
