"""Trainer flags, callbacks and loggers, given to the command."""

import json
import sys
import warnings
from pathlib import Path

import pytest
from helpers import SHORT, read_metrics, read_rows, run_command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from byop_lightning import DiscoveryModule, predict
from byop_lightning.cli.main import parse
from byop_lightning.config.composing import compose
from byop_lightning.config.settings import config_hash
from byop_lightning.runner.job import Job
from byop_lightning.runner.process_state import left_as_found

CALLBACKS = """
import json
import lightning as L
import numpy as np


class Notes(L.Callback):
    def __init__(self, file):
        self.file = file

    def on_train_end(self, trainer, module):
        names = ["accumulate_grad_batches", "gradient_clip_val", "global_step"]
        with open(self.file, "w") as stream:
            json.dump([getattr(trainer, name) for name in names], stream)


class Unsafe(L.Callback):
    def state_dict(self):
        return {"array": np.zeros(2)}
"""


@pytest.fixture
def own_callbacks(in_empty_folder, monkeypatch):
    Path("own_callbacks.py").write_text(CALLBACKS)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("own_callbacks", None)


def run(*settings):
    return run_command(*SHORT, *settings, "hydra.run.dir=run")


def epochs_of(stage):
    return [row for row in read_rows("run/history.csv") if row["stage"] == stage]


def test_flags_a_callback_and_tensorboard(own_callbacks, capsys):
    flags = ["+trainer.accumulate_grad_batches=2", "+trainer.gradient_clip_val=1"]
    callback = ["+callbacks.mine._target_=own_callbacks.Notes", "+callbacks.mine.file=notes.json"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert run("logger=tensorboard", *flags, *callback) == 0
        assert not [
            each for each in warnings.filters if each[0] == "ignore" and "lightning" in str(each)
        ]
    assert "no effect" not in capsys.readouterr().err
    assert json.loads(Path("notes.json").read_text()) == [2, 1, 16]

    events = EventAccumulator("run/lightning_logs/version_0").Reload()
    for key, stage in [
        ("loss/pretraining", "pretraining"),
        ("loss/discovery", "discovery"),
        ("prior/estimated_4", "discovery"),
    ]:
        logged = [event.value for event in events.Scalars(key)]
        assert logged == pytest.approx([float(row[key]) for row in epochs_of(stage)])
    assert events.Scalars("aware/base")[-1].value == pytest.approx(
        read_metrics("run")["aware/base"]
    )
    assert set(events.Tags()["images"]) == {
        "prior/bars",
        "prior/over_time",
        "prior/by_class",
        "by_class/bars",
        "confusion/test",
    }
    # Predicting builds no callback, and so needs no trust in one.
    assert predict.main(["run=run", "images=missing", "out=o.csv"]) == 2
    assert "trust" not in capsys.readouterr().err


def test_several_loggers_also_get_the_pretraining_that_was_cached(digits_run, capsys):
    assert run("logger=[csv,tensorboard]", "epochs=1") == 0
    assert "in the cache" in capsys.readouterr().out
    (table,) = Path("run/lightning_logs").glob("*/metrics.csv")
    events = next(Path("run/lightning_logs").glob("*/events*"))
    assert sum(bool(row["loss/pretraining"]) for row in read_rows(table)) == 2
    assert len(EventAccumulator(str(events.parent)).Reload().Scalars("loss/pretraining")) == 2


def test_early_stopping_ends_discovery_and_the_run_is_whole():
    stopping = ["callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=99"]
    assert run("callbacks=[early_stopping,model_checkpoint,lr_monitor]", *stopping) == 0
    assert (len(epochs_of("pretraining")), len(epochs_of("discovery"))) == (2, 3)
    (best,) = Path("run/lightning_logs").rglob("*.ckpt")
    assert DiscoveryModule.load_from_checkpoint(best).objective.num_novel == 5
    scores = read_metrics("run")
    Path("run/metrics.json").unlink()
    assert run_command("resume=run") == 0
    assert (len(epochs_of("discovery")), read_metrics("run")) == (3, scores)


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("trainer=debug", 1),
        ("trainer.max_steps=7", 7),
        ("trainer.limit_val_batches=0 trainer.limit_train_batches=1", 8),
        ("trainer.enable_checkpointing=false trainer.enable_progress_bar=true epochs=1", 3),
        ("+callbacks._target_=byop_lightning.BatchNormRecalibration epochs=1", 3),
        ("optimizer=adamw logger=none epochs=1 trainer.deterministic=true", 3),
    ],
)
def test_a_flag_shapes_the_training_and_every_image_is_still_assigned(flags, steps):
    with left_as_found(trains=True):
        assert run(*flags.split()) == 0
    assert int(epochs_of("discovery")[-1]["global_step"]) == steps
    assert min(float(row["confidence"]) for row in read_rows("run/assignments.csv")) > 0
    assert DiscoveryModule.load_from_checkpoint("run/checkpoints/last.ckpt")


def test_a_flag_that_is_one_of_our_keys_sets_it():
    flags = ["+trainer.max_epochs=20", "trainer.devices=2", "trainer.accelerator=gpu"]
    flags += ["trainer.precision=bf16-mixed", "trainer.strategy=ddp", "experiment=rs"]
    keys = ["epochs=20", "devices=2", "accelerator=cuda", "precision=bfloat16", "experiment=rs"]
    assert compose(flags) == compose(keys)
    assert compose(["trainer.max_steps=9999"])["trainer"]["max_epochs"] == -1
    assert config_hash(compose(["trainer.gradient_clip_val=1"])) != config_hash(compose([]))
    assert Job.of(["data=folder", "trainer.max_steps=3"]).ignored == ["trainer.max_steps"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.gradient_clip=1", "gradient_clip"),
        ("trainer.limit_train_batches=-3", "limit_train_batches"),
        ("trainer.max_epochs=3", "one setting"),
        ("trainer.devices=[0,1]", "CUDA_VISIBLE_DEVICES"),
        ("trainer.num_nodes=2", "torchrun"),
        ("callbacks=early", "Choose from early_stopping"),
        ("+callbacks.mine._target_=nowhere.Mine", "Cannot import nowhere.Mine"),
        ("+callbacks.mine._target_=own_callbacks.Notes", "file"),
        ("+callbacks.mine.patience=3", "must be a Lightning Callback"),
        ("callbacks=lr_monitor logger=none", "needs a logger"),
        ("+logger.colour=red", "colour"),
    ],
)
def test_a_bad_flag_or_callback_is_refused_at_once(settings, message, own_callbacks, capsys):
    assert run(*settings.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("run").exists()


def test_a_callback_that_would_spoil_the_checkpoint_is_named(own_callbacks, capsys):
    assert run("+callbacks.mine._target_=own_callbacks.Unsafe") == 2
    assert "Unsafe.state_dict()" in capsys.readouterr().err


def test_a_file_of_arguments_keeps_its_backslashes():
    Path("args.txt").write_text(
        '\ufeffdata.root=C:\\data\\new cache_dir="D:\\my cache"  # A note', "utf-8"
    )
    assert parse(["@args.txt"]).overrides == ["data.root=C:\\data\\new", "cache_dir=D:\\my cache"]
