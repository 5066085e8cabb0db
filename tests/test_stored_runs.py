"""Run folders as each format version wrote them. They must open unchanged, so never renew them."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_metrics, read_rows, run_command

from byop_lightning import BenchmarkDataModule, predict_images, summarize
from byop_lightning.training.checkpoints import FORMAT_VERSION


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def stored(request, in_empty_folder):
    shutil.copytree(ROOT / f"tests/stored/format_{request.param}", "runs")


def test_a_finished_run_predicts_and_is_summarised():
    images = BenchmarkDataModule("digits", head_size=30).catalog().unlabeled.images
    found, rows = (
        predict_images("runs/finished", images),
        read_rows("runs/finished/assignments.csv"),
    )
    assert [each.cluster for each in found] == [int(row["cluster"]) for row in rows]
    assert summarize.main(["runs=runs"]) == 0
    assert Path("runs/summary.csv").exists()


def test_an_unfinished_run_ends_like_its_finished_twin():
    assert run_command("resume=runs/unfinished") == 0
    # Another processor rounds differently.
    for key in ("loss/discovery", "prior/estimated_0"):
        ends = [
            float(read_rows(f"runs/{name}/history.csv")[-1][key])
            for name in ("unfinished", "finished")
        ]
        assert ends[0] == pytest.approx(ends[1], abs=0.01)
    assert read_metrics("runs/unfinished").keys() >= read_metrics("runs/finished").keys()
