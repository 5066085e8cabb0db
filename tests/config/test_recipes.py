"""The paper's recipe, value for value, and the sweeps that run it."""

import shlex

import pytest
from helpers import PAPER_EXPERIMENTS, ROOT

from byop_lightning.config.checks import check
from byop_lightning.config.composing import compose
from byop_lightning.config.overrides import jobs
from byop_lightning.config.settings import config_hash, flatten

SWEEPS = {
    "laptop": 30,
    "comparison": 168,
    "ablation": 18,
    "adjustment": 3,
    "figures": 4,
    "ir": 18,
    "mu": 18,
}


def assert_holds(config, expected):
    settings = flatten(config)
    assert {key: settings[key] for key in expected} == expected


def stage(name, epochs, batch_size, **optimization):
    values = {f"optimization.{key}": value for key, value in optimization.items()}
    values |= {"epochs": epochs, "batching.batch_size": batch_size}
    return {f"stages.{name}.{key}": value for key, value in values.items()}


@pytest.mark.parametrize("file", sorted(ROOT.glob("experiments/sweeps/*")), ids=lambda f: f.stem)
def test_every_job_of_a_sweep_composes_and_is_its_own(file):
    grid = jobs(shlex.split(file.read_text(), comments=True))
    assert len(set(map(tuple, grid))) == SWEEPS[file.stem]
    # One seed stands for all, since a seed chooses no file and is part of every hash.
    settings = {tuple(each for each in job if not each.startswith("seed=")) for job in grid}
    configs = [compose(each) for each in settings]
    for config in configs:
        check(config)
    assert len(set(map(config_hash, configs))) == len(settings)


@pytest.mark.parametrize("data", ["cifar10", "cifar100_20", "cifar100_50", "tiny_imagenet"])
@pytest.mark.parametrize("experiment", PAPER_EXPERIMENTS)
def test_the_default_of_the_papers_data_sets_is_its_recipe(experiment, data):
    is_tiny = data == "tiny_imagenet"
    is_byop = experiment.endswith("byop")
    expected = {
        "choices.backbone": "resnet18",
        "backbone.padded_shortcuts": False,
        "validate_every": 10,
        **stage("pretraining", 200, 256, lr=0.2, weight_decay=1e-4, warmup_epochs=10),
        **stage("discovery", 200, 256, lr=0.2, weight_decay=1.5e-4, warmup_epochs=10),
        "stages.pretraining.num_views": 2,
        "stages.discovery.num_views": 2,
        "method.num_heads": 4,
        "method.hidden_dim": 2048,
        "method.projection_dim": 256,
        "method.overclustering": 1,
        "labeler.epsilon": 0.05,
        "labeler.iterations": 3,
        "loss.temperature": 0.1,
        "choices.loss": "dynamic" if is_byop else "fixed",
        "choices.prior": "estimated" if is_byop else "uniform",
        "augment.padding": 8 if is_tiny else 4,
        "augment.min_area": 0.6 if is_tiny else 0.8,
        "augment.flip": True,
        "augment.jitter_odds": 0.5,
        "augment.jitter": [0.3, 0.3, 0.15, 0.1],
        "augment.grey_odds": 0.1,
    }
    if is_byop:
        expected |= {"prior.mu": 0.99, "prior.queue_size": 6000, "prior.warmup_epochs": 5}
    if experiment.startswith("comex"):
        expected["method.queue_size"] = 500
    assert_holds(compose([f"experiment={experiment}", f"data={data}"]), expected)


@pytest.mark.parametrize(
    ("experiment", "data", "epochs", "drop", "batch_size", "consistency", "ramp"),
    [
        *((name, "cifar10", 200, 170, 128, 5, 50) for name in ("rs", "rs_plus", "ncl")),
        *((name, "cifar100_20", 200, 170, 128, 50, 150) for name in ("rs", "ncl")),
        ("rs_plus", "cifar100_20", 400, 340, 256, 25, 300),
    ],
)
def test_the_pairwise_methods_follow_their_authors(
    experiment, data, epochs, drop, batch_size, consistency, ramp
):
    is_small = data == "cifar10"
    halving = {"milestones": list(range(10, 100, 10)), "decay": 0.5}
    last_stage = {"lr": 0.1, "weight_decay": 1e-4, "last_stage_only": True}
    expected = {
        "schedule": ["rotation", "pretraining", "discovery"],
        "backbone.padded_shortcuts": True,
        **stage("rotation", 200, 128, lr=0.1, weight_decay=5e-4, nesterov=True),
        **stage("rotation", 200, 128, milestones=[60, 120, 160], decay=0.2),
        **stage("pretraining", 100, 128, **halving, **last_stage),
        **stage("discovery", epochs, batch_size, milestones=[drop], decay=0.1, **last_stage),
        "stages.discovery.augment.reflect": is_small,
        "method.consistency": consistency,
        "method.ramp_epochs": ramp,
        "augment.min_area": None,
        "augment.jitter_odds": 0,
    }
    expected |= {
        "rs": {"method.top_k": 5},
        "rs_plus": {"method.top_k": 5, "method.incremental": 0.05},
        "ncl": {
            "method.threshold": 0.95,
            "method.queue_size": 2000,
            "method.hard_negatives": 0 if is_small else 400,
            "method.easy_negatives": 50 if is_small else 400,
        },
    }[experiment]
    assert_holds(compose([f"experiment={experiment}", f"data={data}"]), expected)
