"""A collapse is never silent."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import SHORT, run_command, short

from byop_lightning import NCL, UNO, ComEx
from byop_lightning.config.composing import compose
from byop_lightning.config.settings import config_hash
from byop_lightning.metrics import has_collapsed
from byop_lightning.training.data.long_tail import class_sizes


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([203, 0, 0, 0, 0], True),
        ([120, 83, 0, 0, 0], True),
        ([196, 3, 2, 1, 1], True),
        ([6000, 3000, 9, 5, 1], True),
        ([40, 0], True),
        ([0, 0], True),
        ([40], False),
        ([990, 10], False),
        ([100, 60, 40, 3, 0], False),
        *((class_sizes(count, 5000, 1000), False) for count in (5, 20, 100)),
    ],
)
def test_a_collapse_is_told_from_a_long_tail(sizes, expected):
    assert has_collapsed(sizes) == expected


@pytest.mark.parametrize(
    ("experiment", "kind", "setting"),
    [("uno", UNO, "lower lr"), ("comex_byop", ComEx, "prior=uniform"), ("ncl", NCL, "lower lr")],
)
def test_the_console_ends_and_the_report_begins_with_it(
    experiment, kind, setting, monkeypatch, capsys
):
    predict = kind.predict

    def one_cluster(self, outputs):
        prediction = predict(self, outputs)
        return prediction._replace(novel=prediction.novel * 0)

    monkeypatch.setattr(kind, "predict", one_cluster)
    monkeypatch.setattr("sys.stderr", sys.stdout)
    lengths = ["pretrain_epochs=12", "epochs=1"]
    assert run_command(*short(experiment), *lengths, "hydra.run.dir=run") == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("Warning: The clusters have collapsed: nearly all images lie in 1 of")
    assert setting in last
    assert last.removeprefix("Warning: ") in Path("run/report.html").read_text().split("<h2>")[0]
    assert run_command("resume=run") == 0
    assert capsys.readouterr().out.splitlines()[-1] == last


def test_a_sweep_ends_with_its_collapsed_jobs(digits_run, capsys):
    run = shutil.copytree(digits_run, Path(f"runs/job-{config_hash(compose(SHORT))}"))
    assert run_command("-m", *SHORT, "hydra.sweep.dir=runs") == 0
    assert "collapsed" not in capsys.readouterr().err + (run / "report.html").read_text()
    (run / "assignments.csv").write_text("id,cluster,known_class,confidence\n1,0,,1\n2,0,,1\n")
    assert run_command("-m", *SHORT, "hydra.sweep.dir=runs") == 0
    assert "Job 1 of 1. The clusters have collapsed" in capsys.readouterr().err.splitlines()[-1]
