import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import SHORT, read_metrics, read_rows, run_command
from processes import start_command

from byop_lightning import dashboard, summarize
from byop_lightning.config.composing import compose
from byop_lightning.training.callbacks import Monitor

pytestmark = pytest.mark.xdist_group("sweep")
# The second value of lr passes every check, and then makes training diverge.
SWEEP = ["-m", *SHORT, "logger=wandb", "lr=0.1,1e30,0.2"]


def offline_records(folder):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", folder]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def field(records, name):
    return [record[name] for record in records if name in record]


def history(records):
    return [each["item"] for each in field(records, "history")]


def commands_in_group(group):
    listing = subprocess.check_output(["ps", "-Aww", "-o", "pgid=,stat=,args="], text=True)
    return [
        command
        for pgid, stat, command in (line.split(maxsplit=2) for line in listing.splitlines())
        if int(pgid) == group and stat[0] != "Z"
    ]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    without_key = {k: v for k, v in os.environ.items() if k not in ("WANDB_MODE", "WANDB_API_KEY")}
    environment = without_key | {"NETRC": str(home / "none")}
    # Not a pipe: reading one to its end would wait for whatever the command leaves behind.
    with (home / "output").open("w") as output:
        options = {"cwd": home, "env": environment, "stdout": output, "start_new_session": True}
        process = start_command(*SWEEP, **options)
        process.wait()
    return home / "multirun" / "digits-lr", process, (home / "output").read_text()


def test_a_failed_job_is_named_and_stops_no_other(swept):
    parent, process, output = swept
    assert process.returncode != 0
    assert "1 of 3 jobs failed" in output
    assert "lr=1e+30" in output.splitlines()[-1]
    assert "wandb sync" in output
    assert (len(list(parent.iterdir())), len(list(parent.glob("*/metrics.json")))) == (3, 2)


def test_a_sweep_leaves_no_process(swept):
    process = swept[1]
    # Python's fork server and resource tracker can only end after their parent.
    time.sleep(2 * bool(commands_in_group(process.pid)))
    assert not commands_in_group(process.pid)


def test_a_sweep_skips_finished_jobs(swept, capsys):
    assert run_command(*SWEEP, "lr=0.2,0.1", f"hydra.sweep.dir={swept[0]}") == 0
    assert capsys.readouterr().out.count("has finished already") == 2


def test_each_job_is_one_wandb_run_and_the_failed_one_is_marked(swept):
    records = {
        each.parents[1]: offline_records(each) for each in swept[0].glob("*/wandb/offline-run-*")
    }
    runs = records.values()
    assert len({field(each, "run")[0]["run_id"] for each in runs}) == 3
    assert {field(each, "run")[0]["run_group"] for each in runs} == {"digits-lr"}
    for folder, each in records.items():
        has_failed = not (folder / "metrics.json").exists()
        assert field(each, "exit")[0].get("exit_code", 0) == int(has_failed)


def test_wandb_holds_both_priors_and_all_that_the_dashboard_shows(swept):
    folder = next(swept[0].glob("*/metrics.json")).parent
    offline = next(folder.glob("wandb/offline-run-*"))
    records = offline_records(offline)
    rows = history(records)
    by_class = [row for row in rows if "profile/rank" in row]
    for logged, row in zip(by_class, read_rows(folder / "prior.csv"), strict=True):
        for kind in ("estimated", "true"):
            assert logged[f"profile/{kind}"] == pytest.approx(float(row[kind]))
    epochs = [row for row in rows if "loss/discovery" in row or "loss/pretraining" in row]
    epochs[-1] |= [row for row in rows if "traditional/novel" in row][-1]
    for logged, kept in zip(epochs, read_rows(folder / "history.csv"), strict=True):
        numbers = {key: float(value) for key, value in kept.items() if "/" in key and value}
        assert {key: logged[key] for key in numbers} == pytest.approx(numbers, abs=1e-6)
    assert len(list(offline.glob("files/media/**/*.png"))) == 5

    workspace = dashboard.build_workspace("team", "project")
    used = []
    for panel in (panel for section in workspace.sections for panel in section.panels):
        for value in (getattr(panel, name, []) for name in ("x", "y", "media_keys")):
            used += value if isinstance(value, list) else [value]
    used = {getattr(each, "name", each) for each in used + workspace.runset_settings.groupby}
    config = {key for record in field(records, "config") for key in record["update"]}
    pictures = {key.removesuffix(".path") for row in rows for key in row if key.endswith(".path")}
    assert (
        {"setting", "profile/rank", "ir", "mu", "prior/tv", "prior/bars"}
        <= used
        <= config.union(pictures, *rows)
    )
    assert dashboard.main(["entity=team", "out=layout.json"]) == 0
    ours = json.loads(Path("layout.json").read_text())["section"]
    theirs = workspace._to_model().spec.model_dump(by_alias=True, exclude_none=True)["section"]
    assert ours["runSets"][0]["grouping"] == theirs["runSets"][0]["grouping"]
    sections = (each["panelBankConfig"]["sections"] for each in (ours, theirs))
    ours, theirs = (
        [(p["viewType"], p["config"]) for s in x for p in s["panels"]] for x in sections
    )
    assert ours == theirs


def test_a_resumed_job_keeps_its_wandb_id(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "_warn_of_collapse", None)
        with pytest.raises(TypeError):
            run_command(*SHORT, "logger=wandb", "hydra.run.dir=run", "cache_dir=empty")
    time.sleep(1)  # W&B names its folders by the second.
    assert run_command("resume=run") == 0
    runs = [offline_records(each) for each in sorted(Path("run").glob("wandb/offline-run-*"))]
    assert len({field(each, "run")[0]["run_id"] for each in runs}) == 1
    assert all(field(each, "run")[0]["resume"] for each in runs), "a sync would overwrite"
    rows = [
        row
        for each in runs
        for row in history(each)
        if "loss/discovery" in row or "loss/pretraining" in row
    ]
    steps = [row["_step"] for row in rows]
    assert (len(steps), steps) == (10, sorted(set(steps)))


def test_summarize_writes_tables_and_plots(digits_run, capsys):
    for ir, mu in [(10, 0.9), (10, 0.99), (20, 0.9)]:
        folder = shutil.copytree(digits_run, Path(f"runs/{ir}-{mu}"))
        (folder / "config.yaml").write_text(yaml.safe_dump(compose([f"ir={ir}", f"mu={mu}"])))
    shutil.copytree(digits_run, "runs/unfinished", ignore=shutil.ignore_patterns("metrics.json"))
    assert summarize.main(["runs=runs"]) == 0
    assert "unfinished, which has not finished" in capsys.readouterr().err
    rows = read_rows("runs/summary.csv")
    assert [(row["ir"], row["mu"]) for row in rows] == [
        ("10", "0.9"),
        ("10", "0.99"),
        ("20", "0.9"),
    ]
    assert float(rows[0]["aware/base mean"]) == read_metrics(digits_run)["aware/base"]
    assert r"UNO + BYOP, $\mu$ = 0.99 &" in Path("runs/summary.tex").read_text()
    assert "| Ratio 20: Accuracy " in Path("runs/summary.md").read_text()
    assert summarize.main(["runs=runs/unfinished"]) == 2
