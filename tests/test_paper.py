"""`make paper`, within a time limit."""

import time
from pathlib import Path

from helpers import SHORT, run_command

from byop_lightning.config.overrides import jobs
from experiments import paper


def test_cifar10_comes_first_and_every_job_once():
    grids = [jobs(command[1:]) for command in paper.commands(["recipe=paper"])]
    settings = [dict(each.split("=") for each in job) for grid in grids for job in grid]
    assert (
        len({str(sorted(each.items())) for each in settings}) == len(settings) == 168 + 18 + 3 + 4
    )
    assert [each["data"] for each in settings[:43]] == ["cifar10"] * 42 + ["cifar100_20"]
    assert {each["experiment"] for each in settings[:8]} == set(paper.MAIN_METHODS)


def test_the_time_limit_stops_a_job_and_the_next_call_goes_on(monkeypatch, capfd):
    command = ["-m", *SHORT, "epochs=40", "checkpoint_seconds=0", "hydra.sweep.dir=runs"]
    wait = paper.subprocess.Popen.wait

    def until_a_checkpoint(process, timeout=None):
        while timeout and not any(Path("runs").rglob("last.ckpt")):
            assert process.poll() is None
            time.sleep(0.02)
        return wait(process, timeout and 0.01)

    with monkeypatch.context() as patch:
        patch.setattr(paper.subprocess.Popen, "wait", until_a_checkpoint)
        assert paper.run_until(time.monotonic() + 999, command) is None
    assert "Traceback" not in capfd.readouterr().err
    assert not any(Path("runs").rglob("metrics.json"))
    (folder,) = Path("runs").iterdir()
    assert run_command(f"resume={folder}") == 0
    assert "Resuming" in capfd.readouterr().out
