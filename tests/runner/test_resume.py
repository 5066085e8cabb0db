import errno
import io
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    ONE_OF_EACH_KIND,
    SHORT,
    assert_same_weights,
    plan_of,
    read_metrics,
    run_command,
    short,
    train,
)
from processes import fork_command, wait_for

from byop_lightning import InputError
from byop_lightning.config.composing import compose
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.migrations.checkpoints import FORMAT_VERSION
from byop_lightning.training.callbacks import Monitor

CHECKPOINT = Path("run/checkpoints/last.ckpt")


class Crash(Exception):
    pass


def crash_in(stage, epoch):
    """A monitor that fails before that epoch's checkpoint is written."""

    def on_row(rows):
        if (rows[-1]["stage"], rows[-1]["epoch"]) == (stage, epoch):
            raise Crash

    return Monitor(on_row)


def is_in(stage):
    return CHECKPOINT.exists() and read_checkpoint(CHECKPOINT)[RECORD]["stage"] == stage


@pytest.mark.parametrize("experiment", ONE_OF_EACH_KIND)
def test_a_resumed_run_equals_an_uninterrupted_one(experiment, tmp_path):
    overrides = [*short(experiment), "epochs=6", "validate_every=2", "checkpoint_seconds=0"]
    whole_log = Monitor()
    resumed_log = Monitor()
    whole = train(plan_of(*overrides, f"cache_dir={tmp_path / 'a'}"), monitor=whole_log)

    def attempt(monitor):
        plan = plan_of(*overrides, f"cache_dir={tmp_path / 'b'}", checkpoint=CHECKPOINT)
        return train(plan, Path("run"), monitor)

    earlier_stops = [("pretraining", 1), ("fine_clusters", 0), ("fine_clusters", 1)]
    for stop in [*earlier_stops, ("discovery", 0), ("discovery", 2), ("discovery", 5)]:
        if stop[0] in compose(overrides)["schedule"]:
            with pytest.raises(Crash):
                attempt(crash_in(*stop))
    assert_same_weights(attempt(resumed_log), whole)
    assert resumed_log.rows == whole_log.rows
    assert attempt(Monitor()).outcome.scores == whole.outcome.scores


def kill_in(stage, *overrides):
    process = fork_command(*overrides, "hydra.run.dir=run")
    wait_for(lambda: is_in(stage), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not Path("run/metrics.json").exists()


@pytest.mark.parametrize(("devices", "stage"), [(1, "pretraining"), (2, "discovery")])
def test_a_killed_run_resumes_to_the_same_scores(devices, stage):
    overrides = [
        *SHORT,
        f"pretrain_epochs={15 if stage == 'pretraining' else 2}",
        "epochs=10",
        "checkpoint_seconds=0",
    ]
    overrides.append(f"devices={devices}")
    kill_in(stage, *overrides, "cache_dir=cache")
    assert run_command("resume=run") == 0
    assert run_command(*overrides, "hydra.run.dir=whole") == 0
    assert read_metrics("run") == pytest.approx(read_metrics("whole"), abs=1e-6)
    assert Path("run/assignments.csv").read_text() == Path("whole/assignments.csv").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_says_how_to_resume(number, monkeypatch, capsys):
    add = Monitor.add

    def add_and_signal(self, row):
        add(self, row)
        if row["stage"] == "discovery" and row["epoch"] == 3:
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "add", add_and_signal)
        assert run_command(*SHORT, "checkpoint_seconds=0", "hydra.run.dir=run") == 128 + number
    assert f"resume={Path('run').absolute()}" in capsys.readouterr().err
    assert run_command("resume=run", "epochs=3") == 2
    assert run_command(*SHORT, "mu=0.5", "hydra.run.dir=run") == 2
    assert read_checkpoint(CHECKPOINT)[RECORD]["epochs_done"] == 3


def test_a_full_disk_leaves_the_last_checkpoint_whole(digits_run, monkeypatch, capsys):
    open_file = Path.open

    class Filling(io.FileIO):
        def write(self, data):
            if self.tell() > 5000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    def open_full(path, mode="r", *args, **kwargs):
        is_full = mode == "wb" and "checkpoints" in path.parts and is_in("discovery")
        return Filling(path, mode) if is_full else open_file(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_full)
        assert run_command(*SHORT, "checkpoint_seconds=0", "hydra.run.dir=run") == 1
    assert "No space left" in capsys.readouterr().err
    assert list(CHECKPOINT.parent.iterdir()) == [CHECKPOINT]
    assert run_command("resume=run") == 0
    assert read_metrics("run") == read_metrics(digits_run)


def test_bad_checkpoints_are_named(digits_run):
    shutil.copytree(digits_run, "run")
    checkpoint = torch.load(CHECKPOINT, weights_only=True)
    whole = CHECKPOINT.read_bytes()
    assert checkpoint[RECORD]["format_version"] == FORMAT_VERSION
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 200 + whole[middle + 200 :]):
        CHECKPOINT.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_checkpoint(CHECKPOINT)
    torch.save(checkpoint | {"code": Crash()}, CHECKPOINT)
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(CHECKPOINT)
    checkpoint[RECORD]["format_version"] += 1
    torch.save(checkpoint, CHECKPOINT)
    with pytest.raises(InputError, match="Upgrade"):
        read_checkpoint(CHECKPOINT)


def test_a_run_folder_cannot_name_foreign_code(digits_run, capsys):
    shutil.copytree(digits_run, "run", ignore=shutil.ignore_patterns("metrics.json"))
    config = Path("run/config.yaml")
    config.write_text(
        config.read_text().replace("byop_lightning.SmallConvNet", "torch.nn.Identity")
    )
    assert run_command("resume=run") == 2
    assert "trust=torch" in capsys.readouterr().err


def test_changed_images_are_not_resumed(digits_run):
    with pytest.raises(InputError, match="have changed"):
        plan_of(*SHORT, "ir=5", checkpoint=digits_run / "checkpoints/last.ckpt")
