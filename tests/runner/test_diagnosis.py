"""A run explains itself, and a broken one names its own cause."""

import html
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SHORT, read_metrics, read_rows, run_command
from sklearn.datasets import make_blobs

from byop_lightning import Backbone
from byop_lightning.clustering.label_free import label_free_scores
from byop_lightning.training.epochs import EpochChoices, describe_pseudo_labels

CAUSES = ("Pretraining has learnt nothing", "prior has collapsed", "classes are merged")


class Blind(Backbone):
    feature_dim = 8

    def __init__(self, mean, std):
        super().__init__(mean, std)
        self.feature = torch.nn.Parameter(torch.randn(8))

    def forward(self, images):
        return self.feature.expand(len(images), -1)


def causes_in_report(*settings):
    assert run_command(*settings, "hydra.run.dir=run") == 0
    top = html.unescape(Path("run/report.html").read_text().split("<h2")[0])
    return [cause for cause in CAUSES if cause in top], top


def blobs(merged=False):
    features, classes = make_blobs(800, n_features=16, centers=8, random_state=0)
    if merged:
        features[classes == 7] = features[classes == 6] + 1e-3
    np.savez("blobs.npz", features=features, classes=classes)
    return ["data=class_features", "data.file=blobs.npz", "ir=1", "epochs=8"]


def test_pretraining_that_learns_nothing_is_named_when_it_ends(capsys):
    backbone = [f"backbone._target_={__name__}.Blind", "~backbone.widths"]
    assert causes_in_report(*SHORT, *backbone, "ir=30", "epochs=2")[0] == [CAUSES[0]]
    warnings = [line for line in capsys.readouterr().err.splitlines() if "Warning" in line]
    assert warnings[0].startswith(f"Warning: {CAUSES[0]}")
    assert not any("prior=uniform" in line for line in warnings)
    assert read_metrics("run")["prior/tv"] == 1
    assert read_metrics("run")["label_free/score"] == 0
    assert run_command("resume=run") == 0
    assert CAUSES[0] in capsys.readouterr().err


def test_a_collapsed_prior_is_named():
    prior = ["mu=0", "prior.warmup_epochs=0", "prior.queue_size=1"]
    assert causes_in_report(*blobs(), *prior)[0] == [CAUSES[1]]


def test_two_classes_in_one_cluster_are_named_though_the_sizes_are_right():
    causes, top = causes_in_report(*blobs(merged=True), "experiment=uno")
    assert causes == [CAUSES[2]]
    assert '% of "6" and ' in top
    assert read_metrics("run")["prior/tv"] == 0
    purities = {row["class"]: row["purity"] for row in read_rows("run/scores_by_class.csv")}
    assert float(purities["7"]) < 0.6 < float(purities["4"])


def test_a_healthy_run_names_no_cause_and_logs_its_progress():
    assert causes_in_report(*blobs(), "experiment=uno")[0] == []
    history = read_rows("run/history.csv")
    pretraining = [row for row in history if row["stage"] == "pretraining"]
    assert float(pretraining[-1]["base/accuracy"]) > 0.99
    assert float(pretraining[-1]["base/chance"]) == pytest.approx(0.25 + 2 * 0.024, abs=0.01)
    assert float(history[-1]["pseudo_labels/accuracy"]) > 0.9
    logged = {key for file in Path("run").rglob("metrics.csv") for key in read_rows(file)[0]}
    assert logged >= {"base/accuracy", "pseudo_labels/accuracy", "label_free/score"}
    assert logged >= {"heads/picked", "heads/accuracy_3", "confusion/base_as_novel"}
    assert logged >= {"by_class/test_accuracy_0", "by_class/estimated_share_7"}


def test_the_tables_agree_with_the_scores(digits_run):
    scores = read_metrics(digits_run)
    heads = read_rows(digits_run / "scores_by_head.csv")
    assert np.mean([float(x["accuracy"]) for x in heads]) == pytest.approx(
        scores["traditional/novel"]
    )
    (picked,) = [head for head in heads if head["picked"] == "1"]
    assert float(picked["accuracy"]) == pytest.approx(scores["traditional/novel_final"])
    assert float(read_rows(digits_run / "history.csv")[-1]["heads/picked"]) == int(picked["head"])

    classes = read_rows(digits_run / "scores_by_class.csv")
    on_pool = [float(row["accuracy"]) for row in classes[5:]]
    assert np.mean(on_pool) == pytest.approx(scores["traditional/novel_final_macro"])
    on_test = [float(row["test_accuracy"]) for row in classes[:5]]
    assert np.mean(on_test) == pytest.approx(scores["agnostic/base"])

    rows = read_rows(digits_run / "test_confusion.csv")
    counts = np.array([list(row.values())[1:] for row in rows], int)
    assert counts.sum(axis=1).tolist() == [10] * 10
    assert counts[:5, 5:].sum() / 50 == scores["confusion/base_as_novel"]
    assert counts[5:, :5].sum() / 50 == scores["confusion/novel_as_base"]


def test_pseudo_labels_are_scored_by_image_and_by_head():
    choices = EpochChoices(num_images=6)
    columns = torch.tensor([[1, 1, 0, 0], [0, 1, 0, 1]])
    choices.add(torch.eye(2)[columns][None], index=torch.tensor([5, 2, 3, 0]))
    scores = describe_pseudo_labels(choices.confusions(np.array([-1, 1, 0, 1, 1, 0])))
    assert scores["pseudo_labels/accuracy"] == pytest.approx((3 / 3 + 2 / 3) / 2)


def test_the_label_free_score_is_blind_to_the_true_novel_classes():
    settings = blobs()
    arrays = dict(np.load("blobs.npz"))
    np.savez("pool.npz", features=arrays["features"])
    labels = [str(each) if each < 4 else "" for each in arrays["classes"]]
    Path("labels.csv").write_text("label,n\n" + "\n".join(f"{x},1" for x in labels))
    Path("truth.csv").write_text("label\n" + "\n".join(map(str, arrays["classes"])))
    own = ["data=features", "data.file=pool.npz", "data.labels=labels.csv", "num_novel=4"]
    own += ["experiment=uno_byop", settings[-1]]
    assert run_command(*own, "hydra.run.dir=without") == 0
    assert run_command(*own, "data.truth=truth.csv", "hydra.run.dir=with") == 0
    assert read_metrics("without") == {"label_free/score": read_metrics("with")["label_free/score"]}


@pytest.mark.parametrize("sizes", [[100] * 5, [400, 120, 40, 20, 15]])
def test_the_true_classes_score_above_merged_split_and_random_ones(sizes):
    features, classes = make_blobs(sizes, n_features=16, random_state=0)
    random = np.random.default_rng(0)
    merged = np.where(classes == 1, 0, classes)
    halved = np.where((merged == 0) & (random.random(len(classes)) < 0.5), 1, merged)
    wrong = [merged, halved, random.permutation(classes), 0 * classes]
    scores = label_free_scores(features, np.stack([classes, *wrong]), num_clusters=5)
    assert scores[0] > scores[1:].max() + 0.01
