import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import (
    ROOT,
    SHORT,
    plan_of,
    read_metrics,
    read_rows,
    run_command,
    train,
)
from processes import start_command

from byop_lightning.config.composing import compose
from byop_lightning.config.settings import config_hash
from byop_lightning.metrics import matched_hits
from byop_lightning.runner.job import Job
from byop_lightning.utils.storage import RUN_LOCK


def test_a_run_writes_the_promised_files(digits_run):
    scores = read_metrics(digits_run)
    rows = read_rows(digits_run / "assignments.csv")
    protocols = [
        f"{name}/{part}" for name in ("aware", "agnostic") for part in ("base", "novel", "all")
    ]
    suffixes = ["", "_many", "_medium", "_few", "_macro", "_nmi", "_ari", "_final", "_final_macro"]
    assert set(scores) >= {
        *protocols,
        *(f"{key}_adjusted" for key in protocols),
        *(f"traditional/novel{suffix}" for suffix in suffixes),
        "agnostic/novel_strict",
        "traditional/one_cluster",
        "prior/tv",
    }
    assert all(0 <= value <= 1 for key, value in scores.items() if "_ari" not in key)

    data = plan_of(*SHORT).data
    counts = np.zeros((5, 5))
    assert list(rows[0])[:4] == ["id", "cluster", "known_class", "confidence"]
    assert [row["id"] for row in rows] == data.unlabeled.ids
    assert not any(row["known_class"] for row in rows)
    np.add.at(counts, (data.truth - 5, [int(row["cluster"]) for row in rows]), 1)
    assert matched_hits(counts).sum() / len(rows) == scores["traditional/novel_final"]
    assert (np.diff(counts.sum(axis=0)) <= 0).all()

    prior = read_rows(digits_run / "prior.csv")
    assert [row["cluster"] for row in prior] == list("01234")
    gaps = [abs(float(row["estimated"]) - float(row["true"])) for row in prior]
    assert sum(gaps) / 2 == pytest.approx(scores["prior/tv"])
    history = read_rows(digits_run / "history.csv")
    assert [row["stage"] for row in history] == ["pretraining"] * 2 + ["discovery"] * 8
    assert float(history[-1]["aware/base"]) == scores["aware/base"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("experiment=unu", "Unknown experiment unu. Choose from"),
        ("epoch=3", "Did you mean epochs?"),
        ("ir=0.5", "ir must be a number from 1 up"),
        ("ir=10,100", "Add -m"),
        ("mu=1.5", "mu must be a number between 0 and 1"),
        ("epochs=many", "epochs must be a whole number"),
        ("devices=3", "must be a multiple"),
        ("labeler.epsilon=0", "epsilon must be above 0"),
        ("+method.size=3", "does not suit UNO"),
        ("data.head_size=500", "Lower data.head_size"),
        ("ir=100", "would get none"),
        ("num_novel=1000", "more classes than the 63 unlabelled images"),
        ("data.labeled=here", "data=digits has no setting data.labeled"),
        ("pretrained=nowhere", "There is no checkpoint"),
        ("resume=nowhere", "holds no run"),
        ("hydra.run.dir=/dev/null/run", "Cannot write to /dev/null/run"),
        ("what is this", "Write key=value"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(override, message, capsys):
    assert run_command(*SHORT, override) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(Path().iterdir())


def test_given_weights_must_fit(digits_run, capsys):
    assert run_command(*SHORT, f"pretrained={digits_run}", "backbone.widths=[8,8,8,8]") == 2
    assert "backbone.stages.0.0.weight has shape" in capsys.readouterr().err
    plan = plan_of(*SHORT, f"pretrained={digits_run}", "epochs=1")
    assert plan.schedule == ["discovery"]
    started = plan.weights["backbone.stages.0.0.weight"]
    assert train(plan).objective.backbone.stages[0][0].weight.detach() == pytest.approx(
        started, abs=0.01
    )


def test_a_finished_run_is_replaced_only_on_request_and_with_good_input(digits_run, capsys):
    shutil.copytree(digits_run, "run")
    assert run_command(*SHORT, "seed=1", "hydra.run.dir=run") == 2
    assert "holds a finished run" in capsys.readouterr().err
    assert run_command(*SHORT, "ir=100", "overwrite=true", "hydra.run.dir=run") == 2
    assert run_command("resume=run") == 0
    assert Path("run/config.yaml").read_text() == (digits_run / "config.yaml").read_text()
    assert read_metrics("run") == read_metrics(digits_run)
    assert run_command(*SHORT, "seed=1", "overwrite=true", "hydra.run.dir=run") == 0
    assert read_metrics("run") != read_metrics(digits_run)


def test_a_repeated_command_gets_a_new_folder(digits_run):
    first = Job.of(SHORT).folder.path
    assert first.name.startswith("uno_byop-digits-quick-ir10-")
    shutil.copytree(digits_run, first)
    assert Job.of(SHORT).folder.path.name == f"{first.name}-2"


def test_two_processes_cannot_share_a_folder(capsys):
    with FileLock(Path("run") / RUN_LOCK):
        assert run_command(*SHORT, "hydra.run.dir=run") == 2
    assert "Another process" in capsys.readouterr().err


def test_only_settings_that_matter_change_the_hash():
    same = ["ir=10.0", "logger=wandb", "data.root=elsewhere"]
    assert config_hash(compose(same)) == config_hash(compose([])) != config_hash(compose(["ir=11"]))
    assert config_hash(compose(["seed=1"])) != config_hash(compose([]))


@pytest.mark.parametrize("path", ["~/data", "Photos (2024)", "été", "a=b,c", "[x] ${y}", "007"])
def test_paths_arrive_as_typed(path):
    for typed in (path, f"'{path}'"):
        root = compose([f"data.root={typed}"])["data"]["root"]
        assert root == str(Path(path).expanduser().absolute())


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "byop_lightning", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "comex_byop" in result.stdout
    assert not {"torch", "numpy", "hydra"} & set(result.stderr.split())


def test_the_wheel_runs_from_an_empty_folder(tmp_path, squares):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next((tmp_path / "dist").iterdir())).extractall(site := tmp_path / "site")
    arguments = ["data=features", f"data.file={squares / 'features.npz'}"]
    code = (
        f"import sys; sys.path.insert(0, {str(site)!r});"
        "from byop_lightning.cli import main; from byop_lightning.config import overrides;"
        f"print(overrides.CONF); sys.exit(main.main({arguments}))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(site))
    assert Path(result.stdout.split("Report: ")[1].strip()).is_file()


def test_a_console_without_accents_stops_nothing():
    np.savez("x.npz", features=np.eye(8), label=["Vögel", "Vögel", *[""] * 6])
    arguments = ["data=features", "data.file=x.npz", "dry_run=true"]
    process = start_command(*arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"V\xf6gel" in process.communicate()[0]
    assert process.returncode == 0
