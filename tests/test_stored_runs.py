"""Run folders as earlier code wrote them. They must open unchanged, so never renew them.

Most are a finished run and its twin, which was stopped halfway through discovery.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import STORED, read_metrics, read_rows, run_command
from reviewing import opened

from byop_lightning import BenchmarkDataModule, export, predict_images, summarize
from byop_lightning.cli import review
from byop_lightning.config.composing import compose
from byop_lightning.config.settings import config_hash
from byop_lightning.migrations import configs as migration
from byop_lightning.project.folder import RunFolder

RELEASE = STORED / "release_c4ba6e9"
TWINS = sorted(folder.parent.relative_to(STORED).as_posix() for folder in STORED.rglob("finished"))


@pytest.fixture(params=TWINS)
def stored(request, in_empty_folder):
    shutil.copytree(STORED / request.param, "runs")
    shutil.copytree(RELEASE / "model", "model")


def places(rows):
    return [(row["cluster"], row["known_class"]) for row in rows]


def test_a_finished_run_predicts_and_is_summarised(stored):
    settings = RunFolder(Path("runs/finished")).read_config()["data"]
    data = BenchmarkDataModule("digits", head_size=30, known_in_pool=settings["known_in_pool"])
    found = predict_images("runs/finished", data.catalog().unlabeled.images)
    rows = read_rows("runs/finished/assignments.csv")
    assert [(each.cluster, each.known_class) for each in found] == [
        (int(cluster) if cluster else None, known or None) for cluster, known in places(rows)
    ]
    confidences = [float(row["confidence"]) for row in rows]
    assert [each.confidence for each in found] == pytest.approx(confidences, abs=2e-3)
    assert summarize.main(["runs=runs"]) == 0
    assert Path("runs/summary.csv").exists()


def test_an_unfinished_run_ends_like_its_finished_twin(stored):
    assert run_command("resume=runs/unfinished") == 0
    # Another processor rounds differently.
    for key in ("loss/discovery", "prior/estimated_0"):
        ends = [
            float(read_rows(f"runs/{name}/history.csv")[-1][key])
            for name in ("unfinished", "finished")
        ]
        assert ends[0] == pytest.approx(ends[1], abs=0.01)
    assert read_metrics("runs/unfinished").keys() >= read_metrics("runs/finished").keys()
    resumed, whole = (
        places(read_rows(f"runs/{name}/assignments.csv")) for name in ("unfinished", "finished")
    )
    assert sum(a != b for a, b in zip(resumed, whole, strict=True)) <= 2


def test_each_command_of_the_release_keeps_its_hash():
    """The hash covers every setting, and a sweep finds its finished jobs by it."""
    hashes = json.loads((RELEASE / "hashes.json").read_text())
    # Own data had a closed pool then.
    configs = {command: compose([*command.split(), "open_pool=false"]) for command in hashes}
    assert {command: config_hash(config) for command, config in configs.items()} == hashes


def test_a_new_key_reaches_stored_runs_and_changes_a_hash_only_when_it_is_used(monkeypatch):
    folder = RunFolder(RELEASE / "adaptive/finished")
    before = config_hash(folder.read_config())
    monkeypatch.setitem(migration.ADDED_KEYS, "model.crop", False)
    config = folder.read_config()
    assert config["model"]["crop"] is False
    assert config_hash(config) == before
    config["model"]["crop"] = True
    assert config_hash(config) != before


def test_a_users_config_may_keep_a_released_path_and_switch():
    Path("conf/prior").mkdir(parents=True)
    old = "byop_lightning.training.feature_priors.KMeansPriorCallback"
    switch = "${by:data,{digits:10,else:1}}"
    Path("conf/prior/mine.yaml").write_text(f"_target_: {old}\nrefresh_every: {switch}")
    config = compose(["prior=mine"], Path("conf").absolute())
    assert config["prior"] == compose(["prior=kmeans"])["prior"]


def test_a_config_of_a_later_release_is_refused(capsys):
    shutil.copytree(STORED / "format_1/unfinished", "run")
    file = Path("run/config.yaml")
    later = yaml.safe_load(file.read_text()) | {"config_version": migration.CONFIG_VERSION + 1}
    file.write_text(yaml.safe_dump(later))
    assert run_command("resume=run") == 2
    assert "Upgrade" in capsys.readouterr().err


def test_a_finished_run_can_be_reviewed_and_exported(stored):
    rows = read_rows("runs/finished/assignments.csv")
    name = next(row["id"] for row in rows if row["cluster"] == "0")
    Path("answers.csv").write_text(f"id,label\n{name},new")
    assert review.main(["run=runs/finished", "answers=answers.csv"]) == 0
    assert export.main(["run=runs/finished", "format=folders", "out=out"]) == 0
    assert any(Path("out/new").iterdir())
    assert len(read_rows("runs/finished/assignments.csv")) == len(rows)


def test_a_stored_review_opens_whole_and_goes_on():
    shutil.copytree(STORED / "review_1", "run")
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    assert read_rows("table.csv") == read_rows("run/dataset.csv")
    history = opened().review
    assert (len(history.state.checked), history.labels.excluded[:, 0].tolist()) == (5, [56])
    history.redo(history.undone[0].id)
    names = [each.name for each in predict_images("run", np.eye(16)[:4])]
    assert names == ["auk", "wren", "tern", "owl"]
