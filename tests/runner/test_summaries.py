"""What a sweep's summary and dashboard say about the prior."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import read_rows

from byop_lightning import summarize
from byop_lightning.config.composing import compose
from byop_lightning.project.report import figures
from byop_lightning.runner.logs import setting_name
from byop_lightning.sweeps.plots import draw_all
from byop_lightning.sweeps.summary import find_runs, pool_seeds
from byop_lightning.utils.history import numbered


def test_only_runs_that_differ_in_their_seed_alone_share_a_setting():
    unlike = ["", "prior=oracle", "data=cifar10", "mu=0.5", "ir=5", "labeler.epsilon=0.1"]
    unlike += ["trainer.max_steps=5", "loss=fixed", "optimizer=adamw"]
    assert len({setting_name(compose(each.split())) for each in unlike}) == len(unlike)
    assert setting_name(compose(["seed=1", "devices=2", "logger=wandb"])) == setting_name(
        compose([])
    )


@pytest.fixture
def runs(digits_run):
    """Two ratios, two values of mu and two seeds. One run has collapsed."""
    for ir in (10, 20):
        for mu in (0.5, 0.9):
            config = compose([f"ir={ir}", f"mu={mu}"])
            for seed in (0, 1):
                folder = shutil.copytree(digits_run, Path(f"runs/{ir}-{mu}-{seed}"))
                (folder / "config.yaml").write_text(yaml.safe_dump(config | {"seed": seed}))
                history = pd.read_csv(folder / "history.csv")
                history["prior/estimated_0"] = mu + seed / 50
                history.to_csv(folder / "history.csv", index=False)
    assignments = pd.read_csv(folder / "assignments.csv")
    assignments.assign(cluster=0).to_csv(folder / "assignments.csv", index=False)
    return Path("runs")


def test_a_collapsed_run_is_counted_and_marked(runs, capsys):
    assert summarize.main(["runs=runs"]) == 0
    assert [row["collapsed"] for row in read_rows("runs/summary.csv")] == ["0", "0", "0", "1"]
    assert capsys.readouterr().out.count("1 of 2") == 1
    assert len(list(runs.glob("summary_*.png"))) == 4


def test_each_setting_has_its_own_line(runs):
    drawn = draw_all(pool_seeds(find_runs(runs)))
    for name in ("prior", "error"):
        assert [axes.get_title() for axes in drawn[name].axes] == [
            "data=digits, ir=10",
            "data=digits, ir=20",
        ]
        labels = [line.get_label() for line in drawn[name].axes[1].lines]
        assert labels[:2] == ["mu=0.5", "mu=0.9 (1 of 2 collapsed)"]
    axes = drawn["prior"].axes[0]
    assert axes.get_yscale() == "log"
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx([0.51, 0.91, 30 / 63])
    assert len(drawn["mu"].legends[0].get_texts()) == 3


def test_every_class_of_a_steep_tail_can_be_seen():
    true = np.geomspace(1, 0.01, 50) / np.geomspace(1, 0.01, 50).sum()
    estimated = np.r_[true[:-1], 0]
    row = numbered("prior/estimated", estimated) | numbered("prior/true", true)
    over_time = figures.prior_over_time([row | {"epoch": 0}, row | {"epoch": 1}]).axes[0]
    bars = figures.prior_bars(estimated, true).axes[0]
    assert (len(over_time.lines), len(bars.patches)) == (50, 100)
    for axes in (over_time, bars):
        assert axes.get_yscale() == "log"
    assert min(bar.get_height() for bar in bars.patches) > bars.get_ylim()[0] > true[-1] / 100
