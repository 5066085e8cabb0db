"""A sweep's summary: its table for a paper, its CSV files and its figures."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import read_metrics, read_rows
from scipy import stats

from byop_lightning import InputError, summarize
from byop_lightning.config.composing import compose
from byop_lightning.project.report import figures
from byop_lightning.runner.logs import setting_name
from byop_lightning.sweeps.comparison import Comparison
from byop_lightning.sweeps.names import MU
from byop_lightning.sweeps.paper_table import paper_table
from byop_lightning.sweeps.plots import draw_all
from byop_lightning.sweeps.summary import Run, find_runs, pool_seeds
from byop_lightning.sweeps.typesetting import as_latex, as_markdown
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


def test_every_run_is_listed_with_its_seed(runs, digits_run):
    assert summarize.main(["runs=runs"]) == 0
    rows = read_rows("runs/runs.csv")
    assert [Path(row["folder"]).name for row in rows] == [
        f"{row['ir']}-{row['mu']}-{row['seed']}" for row in rows
    ]
    assert [row["collapsed"] for row in rows] == ["0"] * 7 + ["1"]
    assert float(rows[0]["aware/base"]) == read_metrics(digits_run)["aware/base"]
    for name in ("prior", "error", "mu", "ir"):
        width = re.search(rb"/MediaBox \[ 0 0 (\S+)", Path(f"runs/summary_{name}.pdf").read_bytes())
        assert float(width[1]) == 72 * 3.25


def test_a_users_runs_csv_stays(runs, capsys):
    Path("runs/runs.csv").write_text("data,recipe,experiment\nmine")
    assert summarize.main(["runs=runs"]) == 2
    assert "runs.csv is in the way" in capsys.readouterr().err
    assert not Path("runs/summary.csv").exists()


def test_each_setting_has_its_own_line(runs):
    drawn = draw_all(Comparison(pool_seeds(find_runs(runs))))
    for name in ("prior", "error"):
        assert [axes.get_title() for axes in drawn[name].axes] == ["Ratio 10", "Ratio 20"]
        labels = [line.get_label() for line in drawn[name].axes[1].lines]
        assert labels[:2] == [f"UNO + BYOP, {MU} = {mu}" for mu in (0.5, 0.9)]
    axes = drawn["prior"].axes[0]
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx([0.51, 0.91, 30 / 63])
    assert len(drawn["mu"].legends[0].get_texts()) == 3


@pytest.mark.parametrize("ratio", [1, 100])
def test_every_class_can_be_seen_and_an_estimate_of_zero_lies_at_zero(ratio):
    true = np.geomspace(ratio, 1, 50) / np.geomspace(ratio, 1, 50).sum()
    estimated = np.r_[true[:-1], 0]
    row = numbered("prior/estimated", estimated) | numbered("prior/true", true)
    over_time = figures.prior_over_time([row | {"epoch": 0}, row | {"epoch": 1}]).axes[0]
    bars = figures.prior_bars(estimated, true).axes[0]
    assert [line.get_ydata()[0] for line in over_time.lines] == pytest.approx(estimated)
    assert [bar.get_height() for bar in bars.patches] == pytest.approx([*estimated, *true])
    for axes in (over_time, bars):
        to_axes = axes.transData + axes.transAxes.inverted()
        assert to_axes.transform((0, 0))[1] == pytest.approx(0, abs=1e-9)
        assert to_axes.transform((0, true[-1]))[1] > 0.1


def fake_run(score, *overrides, label_free=0.5):
    scores = {"traditional/novel": score, "prior/tv": score, "label_free/score": label_free}
    return Run(compose(overrides), scores, Path("run"))


def markdown_of(runs, scores=(), baseline=None):
    text = as_markdown(paper_table(Comparison(pool_seeds(runs), baseline), scores))
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_only_seeds_are_pooled_and_the_best_and_the_pick_are_marked():
    runs = [fake_run(0.5, "seed=0", label_free=0.6), fake_run(0.7, "seed=1")]
    runs.append(fake_run(0.9, "labeler.epsilon=0.1"))
    assert markdown_of(runs, ["traditional/novel", "prior/tv"]) == [
        ["Method", "Digits, ratio 10: Accuracy", "Digits, ratio 10: Prior error"],
        ["UNO + BYOP, labeler.epsilon = 0.05", "60.0 ± 14.1 †", "**60.0** ± 14.1"],
        ["UNO + BYOP, labeler.epsilon = 0.1", "**90.0**", "90.0"],
    ]


def test_a_setting_that_follows_the_data_splits_no_row():
    runs = [
        fake_run(score, f"data={data}", "ir=5", f"experiment={experiment}", label_free=score)
        for data in ("digits", "cifar100_20")
        for experiment, score in [("uno_byop", 0.6), ("uno", 0.4)]
    ]
    assert markdown_of(runs) == [
        ["Method", "CIFAR100-20: Accuracy", "Digits: Accuracy"],
        ["UNO", "40.0", "40.0"],
        ["UNO + BYOP", "**60.0** †", "**60.0** †"],
    ]


def test_differences_pair_the_seeds_that_both_have():
    scores = {"uno": [0.1, 0.5, 0.3], "uno_byop": [0.2, 0.7, 0.6, 1.0]}
    runs = [
        fake_run(score, f"experiment={name}", f"seed={seed}")
        for name in scores
        for seed, score in enumerate(scores[name])
    ]
    low, high = stats.ttest_rel(scores["uno_byop"][:3], scores["uno"]).confidence_interval()
    expected = f"+20.0 [{100 * low:.1f}, {100 * high:.1f}]"
    assert markdown_of(runs, baseline="uno")[-1] == ["UNO + BYOP", expected]
    with pytest.raises(InputError, match="Choose a baseline from uno, uno_byop"):
        markdown_of(runs, baseline="comex")


def test_a_difference_is_taken_from_the_baseline_with_the_same_settings():
    runs = [
        fake_run(lr + gain, f"experiment={name}", f"lr={lr}")
        for lr in (0.1, 0.5)
        for name, gain in [("uno", 0), ("comex", lr / 10)]
    ]
    assert markdown_of(runs, baseline="uno")[-2:] == [
        ["ComEx, lr = 0.1", "+1.0"],
        ["ComEx, lr = 0.5", "+5.0"],
    ]


@pytest.mark.parametrize(
    ("override", "last"), [("devices=4", "59.3"), ("epochs=199", "50.0"), ("recipe=quick", "50.0")]
)
def test_the_papers_figure_stands_only_beside_its_recipe(override, last):
    assert markdown_of([fake_run(0.5, "data=cifar10", "ir=100", override)])[-1][1] == last


def test_a_users_text_stays_text_in_latex():
    runs = [fake_run(0.5, f"+note='{text}'") for text in (r"\input{x} 5% $a_b & #", "plain")]
    table = paper_table(Comparison(pool_seeds(runs)))
    assert r"note = \textbackslash{}input\{x\} 5\% \$a\_b \& \# & " in as_latex(table)
