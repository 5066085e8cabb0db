"""Imports and library calls leave the caller's process as they found it."""

import subprocess
import sys
from pathlib import Path

from processes import fork_command

APP = """
import logging, os, random, signal, sys, warnings
from dataclasses import dataclass

import hydra, lightning, numpy as np, torch, transformers, wandb
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from PIL import Image


@dataclass
class Settings:
    size: int = 3


def state():
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": np.random.get_state()[1].tolist(),
        "random": random.getstate(),
        "threads": torch.get_num_threads(),
        "levels": [logging.getLogger(each).level for each in ("lightning", "lightning.pytorch")],
        "transformers": transformers.logging.get_verbosity(),
        "bars": transformers.logging.is_progress_bar_enabled(),
        "muted": [each for each in warnings.filters if "lightning" in str(each)],
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "pixels": Image.MAX_IMAGE_PIXELS,
        "environment": dict(os.environ),
        "job": HydraConfig.get().job.name,
        "config": hydra.compose("config", ["size=4"]),
        "resolver": OmegaConf.create({"a": "${share:}"}).a,
        "wandb": wandb.run.id,
    }


@hydra.main(None, "config", version_base="1.3")
def main(config):
    import byop_lightning as byop
    import sklearn.manifold, timm

    theirs = wandb.init(mode="offline")
    before = state()
    images = np.random.default_rng(0).integers(0, 255, (20, 16, 16), "u1")
    settings = [*MODEL, "num_novel=2", "epochs=1", "logger=wandb"]
    run = byop.discover(images, overrides=settings, run_dir=HydraConfig.get().runtime.output_dir)
    assert len(byop.predict_images(run, images)) == 20
    after = state()
    assert not (changed := [key for key in before if before[key] != after[key]]), changed
    theirs.log({"still": 1})
    theirs.finish()
    assert "faiss" not in sys.modules


ConfigStore.instance().store("config", Settings)
OmegaConf.register_new_resolver("share", lambda: "theirs")
main()
"""


def run_python(*arguments):
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_discover_inside_a_hydra_app(tiny_model):
    Path("app.py").write_text(f"MODEL = {tiny_model}\n{APP}")
    process = fork_command(module="app")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert len(list(Path("outputs").rglob("assignments.csv"))) == 1


def test_the_plugin_imports_only_torch_and_lightning():
    loaded = run_python(
        "-c",
        "import sys, lightning.pytorch; before = set(sys.modules);"
        "from byop_lightning import DynamicTempCE, PriorBootstrapCallback, SinkhornPseudoLabeler;"
        "print(*set(sys.modules) - before)",
    ).split()
    assert {name.partition(".")[0] for name in loaded} == {"byop_lightning", "lazy_loader"}
    assert "byop_lightning.training.data" not in loaded
