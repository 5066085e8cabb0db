import gc
import itertools
import os
import shutil
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["PYTHONPATH"] = str(Path(__file__).parent / "startup")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each new process would compile the package.

import numpy as np
import pytest
from framed import save_deep_model
from helpers import SHORT, paint_photos, run_command
from hypothesis import settings
from processes import take_shortcuts
from reviewing import KINDS, run_on, write_batch

from byop_lightning import Project

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # The imported modules stay, so the collector need not look at them again.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BYOP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def shortcuts(monkeypatch):
    """Runs in a fresh interpreter, and those that many tests share, take none."""
    take_shortcuts(monkeypatch.setattr, start_method="forkserver")


@pytest.fixture(autouse=True)
def seeded_samples(monkeypatch):
    """A check draws a fresh random sample. In a test, it draws the same ones on every run."""
    seeds = itertools.count()
    make = np.random.default_rng
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: make(next(seeds) if seed is None else seed)
    )


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("digits") / "run"
    assert run_command(*SHORT, f"hydra.run.dir={folder}") == 0
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The overrides for a small random image model in a local folder."""
    import torch
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    layout = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    Dinov2Model(Dinov2Config(**layout, image_size=16, initializer_range=0.2)).save_pretrained(
        folder
    )
    BitImageProcessor().save_pretrained(folder)
    return [f"model.name={folder}", "model.side=16"]


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory):
    """The folder of a random DINOv2 with six blocks, which sees 8 x 8 patches in 32 pixels."""
    return save_deep_model(tmp_path_factory.mktemp("deep"))


@pytest.fixture
def photos(tmp_path):
    return paint_photos(tmp_path / "Photos (2024) été=1")


@pytest.fixture(scope="session")
def _squares(tmp_path_factory, private_cache):
    home = tmp_path_factory.mktemp("squares")
    write_batch(home, KINDS)
    assert run_on(home, home / "run") == 0
    return home


@pytest.fixture
def squares(_squares, in_empty_folder):
    """The folder of some images, whose finished run is copied to `run`."""
    shutil.copytree(_squares / "run", "run")
    return _squares


@pytest.fixture
def project(squares):
    return Project.open("run")
