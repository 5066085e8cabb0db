"""Run folders as earlier code wrote them. They must open unchanged, so never renew them.

Most are a finished run and its twin, which was stopped halfway through discovery.
"""

import shutil
from pathlib import Path

import pytest
import yaml
from helpers import STORED, read_metrics, read_rows, run_command

from byop_lightning import (
    BenchmarkDataModule,
    DiscoveryModule,
    evaluate,
    export,
    predict_images,
    summarize,
)
from byop_lightning.cli import review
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


def test_a_finished_run_is_scored_again_as_it_was(stored):
    assert evaluate.main(["run=runs/finished", "out=again"]) == 0
    earlier = read_metrics("runs/finished")
    again = read_metrics("again")
    assert again.keys() >= earlier.keys()
    # These scores have had other definitions. Another processor rounds the rest differently.
    redefined = ("_adjusted", "prior/tv", "novel_final_macro")
    for key in (key for key in earlier if not key.endswith(redefined)):
        assert again[key] == pytest.approx(earlier[key], abs=0.02), key


def test_a_users_parts_of_an_earlier_release_get_the_inputs_that_they_had(monkeypatch):
    """Its backbone got raw pixels, and its head size was the most that its ratio allowed."""
    monkeypatch.syspath_prepend(STORED / "own_parts_2")
    shutil.copytree(STORED / "own_parts_2/run", "run")
    assert evaluate.main(["run=run", "out=again", "trust=stored_parts"]) == 0
    earlier = read_metrics("run")
    assert {key: read_metrics("again")[key] for key in earlier} == pytest.approx(earlier, abs=0.02)
    module = DiscoveryModule.load_from_checkpoint("run/checkpoints/last.ckpt")
    assert module.objective.backbone.takes_raw_input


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


def test_a_new_key_reaches_stored_runs_and_changes_a_hash_only_when_it_is_used(monkeypatch):
    folder = RunFolder(RELEASE / "adaptive/finished")
    before = folder.read_config()
    assert "sharpen" not in before["model"]
    monkeypatch.setitem(migration.ADDED_KEYS, "model.sharpen", False)
    config = folder.read_config()
    assert config["model"]["sharpen"] is False
    assert config_hash(config) == config_hash(before)
    config["model"]["sharpen"] = True
    assert config_hash(config) != config_hash(before)
