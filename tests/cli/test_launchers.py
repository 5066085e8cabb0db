"""Hydra's multirun with its real plugins, and torchrun on two nodes."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, SHORT, paint_photos, read_metrics, read_rows, run_command
from processes import fork_command, start_command

from byop_lightning import embed, summarize
from byop_lightning.sweeps import sweep

TINY = [*SHORT, "epochs=2"]


def finished(parent):
    files = sorted(Path(parent).glob("*/metrics.json"))
    return {
        file.parent: yaml.safe_load(file.with_name("config.yaml").read_text()) for file in files
    }


@pytest.fixture
def planned(monkeypatch):
    """Runs a sweep's command, and returns the configs that it would have launched."""
    configs = []

    def note(due, *_):
        configs.extend(each.job.config for each in due)
        return []

    def plan(*arguments):
        assert run_command(*arguments) == 0
        return configs

    monkeypatch.setattr(sweep, "run_jobs", note)
    return plan


def test_glob_and_range_expand(planned):
    configs = planned("-m", "experiment=glob([uno*,comex*],exclude=comex)", "seed=range(1,3)")
    assert [(each["choices"]["experiment"], each["seed"]) for each in configs] == [
        (name, seed) for name in ("comex_byop", "uno", "uno_byop") for seed in (1, 2)
    ]


@pytest.mark.parametrize(
    "params", ["+hydra.sweeper.params.ir='5,20'", "+hydra.sweeper.params={ir:'choice(5,20)'}"]
)
def test_sweeper_params_on_the_command_line(params, planned):
    assert [each["ir"] for each in planned("-m", params)] == [5, 20]


def test_sweeper_params_in_an_experiment_yield_to_the_command_line(planned):
    hydra = {"mode": "MULTIRUN", "sweeper": {"params": {"ir": "5,20", "seed": "range(9)"}}}
    Path("conf/experiment").mkdir(parents=True)
    text = yaml.safe_dump({"defaults": ["uno", "_self_"], "hydra": hydra})
    Path("conf/experiment/grid.yaml").write_text(f"# @package _global_\n{text}")
    configs = planned("--config-dir", "conf", "experiment=glob(gr*)", "seed=3")
    assert [(each["ir"], each["seed"]) for each in configs] == [(5, 3), (20, 3)]


def test_equal_jobs_run_once(planned, capsys):
    configs = planned("-m", "experiment=uno,uno_byop", "mu=0.9,0.99")
    assert [each["prior"].get("mu") for each in configs] == [None, 0.9, 0.99]
    assert "mu has no effect on 2 of the 4 jobs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("hydra/launcher=ray", "joblib, submitit_local, submitit_slurm"),
        ("hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "Use devices=N"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=1,2", "cannot be swept"),
        ("experiment=glob(x*)", "gives no value"),
    ],
)
def test_a_sweep_that_cannot_run_says_why(settings, message, capsys):
    assert run_command("-m", *settings.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_joblib_runs_jobs_side_by_side_and_they_pretrain_once(capsys):
    launcher = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    settings = ["pretrain_epochs=150", "experiment=uno_byop,comex_byop", "logger=wandb"]
    parent = "Sweeps (été), ${x}"
    process = start_command(*launcher, *TINY, *settings, f"hydra.sweep.dir={parent}", "cache_dir=c")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    runs = finished(parent)
    assert sorted(Path(parent).iterdir()) == list(runs)
    assert sorted(path.name for path in Path().iterdir()) == [parent, "c"]
    starts = [(run / "config.yaml").stat().st_mtime for run in runs]
    ends = [(run / "metrics.json").stat().st_mtime for run in runs]
    assert max(starts) < min(ends)
    assert output.count("Found the weights of pretraining in the cache") == 1
    assert len(list(Path(parent).glob("*/wandb/offline-run-*"))) == 2
    assert summarize.main([f"runs={parent}"]) == 0
    assert "ComEx + BYOP" in capsys.readouterr().out


@pytest.fixture
def untrained(squares):
    """The settings of a run that need not import Lightning."""
    return ["data=features", f"data.file={squares / 'features.npz'}"]


def test_a_job_of_joblibs_starts_its_own_ranks(untrained):
    launcher = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    process = start_command(*launcher, *untrained, "devices=2", "hydra.sweep.dir=runs")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    (run,) = finished("runs")
    assert json.loads((run / "environment.json").read_text())["ranks"] == 2


def test_submitit_runs_jobs_and_names_a_failed_one(untrained):
    settings = [*untrained, "num_novel=3,999", "hydra.sweep.dir=runs"]
    process = start_command("-m", "hydra/launcher=submitit_local", *settings)
    output = process.communicate()[0]
    assert process.returncode == 2
    assert "1 of 2 jobs failed" in output
    assert "num_novel=999" in output.splitlines()[-1]
    assert len(finished("runs")) == 1
    logs = "".join(path.read_text() for path in Path("runs").glob(".submitit/*/*.err"))
    assert "more classes than" in logs


@pytest.mark.parametrize("visible", ["2,3", None])
def test_a_job_of_submitit_sees_the_parents_gpus(visible, untrained):
    Path("spy.py").write_text(
        "import os, hydra.experimental.callback as hooks\n"
        "class Spy(hooks.Callback):\n"
        "    def on_job_end(self, **_):\n"
        "        open('seen', 'w').write(str(os.environ.get('CUDA_VISIBLE_DEVICES')))"
    )
    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    environment |= {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    launcher = ["-m", "hydra/launcher=submitit_local", "+hydra.callbacks.spy._target_=spy.Spy"]
    output = start_command(*launcher, *untrained, "num_novel=999", env=environment).communicate()[0]
    assert Path("seen").read_text() == str(visible), output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def ended(nodes):
    outputs = [node.communicate(timeout=240)[0] for node in nodes]
    return [node.returncode for node in nodes], outputs


def on_two_nodes(*arguments, module="byop_lightning"):
    """Run a rank in each of the folders node0 and node1, with the variables that torchrun sets."""
    shared = os.environ | {"BYOP_CACHE": "cache", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "LOCAL_RANK": "0"}
    shared["TORCHELASTIC_RUN_ID"] = "none"
    nodes = []
    for node in "01":
        environment = shared | {"RANK": node, "GROUP_RANK": node}
        nodes.append(fork_command(*arguments, module=module, cwd=f"node{node}", env=environment))
    return ended(nodes)


def under_torchrun(*arguments):
    """Run torchrun itself in each of those folders."""
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = ["-m", "byop_lightning", *arguments]
    nodes = []
    for node in "01":
        options = {"cwd": f"node{node}", "env": os.environ | {"BYOP_CACHE": "cache"}}
        torchrun = [*meeting, f"--node-rank={node}", *command]
        nodes.append(fork_command(*torchrun, module="torch.distributed.run", **options))
    return ended(nodes)


def assert_like(run, expected):
    assert read_metrics(run) == pytest.approx(read_metrics(expected), abs=1e-4)
    for name, key in [("assignments.csv", "confidence"), ("history.csv", "loss/discovery")]:
        found = [float(row[key] or 0) for row in read_rows(Path(run, name))]
        wanted = [float(row[key] or 0) for row in read_rows(Path(expected, name))]
        assert found == pytest.approx(wanted, abs=2e-3)


def test_two_nodes_that_share_no_file_give_the_result_of_one_rank(tiny_model):
    paint_photos(Path("node0/photos"))
    Path("node0/photos/unlabeled/blue/00.png").write_bytes(b"")
    shutil.copytree("node0", "node1")
    data = ["data=folder", "data.labeled=photos/labeled", "data.unlabeled=photos/unlabeled"]
    settings = [*tiny_model, "precision=float32", "epochs=2", "lr=0.02", "hydra.run.dir=run"]
    settings.append("experiment=uno_byop")
    codes, outputs = on_two_nodes(*data, *settings)
    assert codes == [0, 0], outputs
    assert sorted(path.name for path in Path("node1").iterdir()) == ["cache", "photos"]
    shares = [
        sqlite3.connect(file).execute("SELECT count(*) FROM features").fetchone()[0]
        for file in sorted(Path().glob("node*/cache/features/*.sqlite"))
    ]
    assert shares == [37, 35]  # The damaged file is the second node's.
    assert Path(read_rows("node0/run/skipped.csv")[0]["id"]).name == "00.png"
    assert run_command(*(each.replace("=photos", "=node0/photos") for each in data), *settings) == 0
    assert_like("node0/run", "run")

    Path("node1/photos/unlabeled/blue/1.png").unlink()
    codes, outputs = on_two_nodes(*data, *settings, "overwrite=true")
    assert all(codes)
    assert all("The ranks differ" in output for output in outputs)
    assert_like("node0/run", "run")


def test_two_nodes_embed_into_one_file(tiny_model):
    for node in ("node0", "node1"):
        paint_photos(Path(node, "photos"))
    settings = ["images=photos", "out=f.npz", *tiny_model]
    codes, outputs = on_two_nodes(*settings, module="byop_lightning.embed")
    assert codes == [0, 0], outputs
    assert not Path("node1/f.npz").exists()
    with np.load("node0/f.npz") as written:
        alone = embed(written["path"].tolist(), model=tiny_model[0].partition("=")[2], side=16)
        assert np.array_equal(written["features"], alone)


def test_two_nodes_resume_a_run_that_only_the_first_has():
    Path("node1").mkdir()
    for name in ("node0/run", "alone"):
        shutil.copytree(ROOT / "tests/stored/format_1/unfinished", name)
    codes, outputs = under_torchrun("resume=run")
    assert codes == [0, 0], outputs
    assert not Path("node1/run").exists()
    assert run_command("resume=alone") == 0
    assert_like("node0/run", "alone")


def test_the_sbatch_script_starts_a_run(untrained):
    Path("srun").write_text('#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    Path("srun").chmod(0o755)
    slurm = {"JOB_ID": str(os.getpid()), "JOB_NUM_NODES": "1", "CPUS_PER_TASK": "1"}
    environment = os.environ | {f"SLURM_{key}": value for key, value in slurm.items()}
    environment["PATH"] = f"{Path.cwd()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment["MASTER_ADDR"] = "127.0.0.1"
    command = ["bash", ROOT / "experiments/slurm.sbatch", *untrained]
    script = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert script.returncode == 0, script.stderr
    assert list(finished("runs")) == [Path("runs", slurm["JOB_ID"])]
