"""experiment=adaptive where the backbone trains: the fine clusters, and then the classes."""

import pytest
import torch
from helpers import (
    SHORT,
    STORED,
    identity_backbone,
    plan_of,
    read_metrics,
    read_rows,
    run_command,
    train,
)

from byop_lightning import FineClustering, PartitionLabeler, SinkhornPseudoLabeler
from byop_lightning.config.composing import compose
from byop_lightning.config.settings import config_hash
from byop_lightning.project.folder import RunFolder
from byop_lightning.training.callbacks import Monitor

ADAPTIVE = ["experiment=adaptive", *SHORT, "epochs=2"]


def test_the_fine_loss_equals_a_plain_loop():
    torch.manual_seed(0)
    objective = FineClustering(identity_backbone(), num_base=4, num_clusters=5, num_heads=3)
    labels = torch.tensor([2, -1, -1, 0, -1, -1, -1])
    outputs = objective(torch.randn(2, 7, 6))
    expected = 0
    for view in range(2):
        base = (outputs["base"][view] / 0.1).log_softmax(dim=-1)
        expected -= (base[0, 2] + base[3, 0]) / 2 / 7
        for head in range(3):
            fine = outputs["fine"][:, head, labels < 0]
            targets = SinkhornPseudoLabeler(5)(fine[1 - view])
            expected -= (targets * (fine[view] / 0.1).log_softmax(dim=-1)).sum() / 2 / 3 / 7
    torch.testing.assert_close(objective.loss(outputs, labels).total, expected)


def test_the_heads_learn_the_partition_first_and_then_correct_it_under_its_sizes():
    labeler = PartitionLabeler(2, num_images=40, sinkhorn_from=0.5, tail_power=0)
    labeler.clusters[:] = (torch.arange(40) < 10).long()
    labeler.prior[:] = torch.tensor([0.75, 0.25])
    index = torch.arange(40)
    # The heads give every image to the small cluster, and the last ones most surely.
    logits = torch.stack([torch.zeros(40), index / 40], dim=-1)
    assert labeler(logits, index=index).argmax(dim=-1).tolist() == [1] * 10 + [0] * 30
    labeler.progress.fill_(0.5)
    assert labeler(logits, index=index).argmax(dim=-1).tolist() == [0] * 30 + [1] * 10


def test_a_small_clusters_images_weigh_more_and_the_mean_weight_stays():
    labeler = PartitionLabeler(2, num_images=10, sinkhorn_from=1, tail_power=0.5)
    labeler.clusters[9] = 1
    labeler.clusters[:9] = 0
    labeler.prior[:] = torch.tensor([0.9, 0.1])
    weights = labeler(torch.zeros(10, 2), index=torch.arange(10)).sum(dim=-1)
    assert (weights[9] / weights[0]).item() == pytest.approx(3)
    assert weights.mean().item() == pytest.approx(1)


def test_a_long_tail_of_digits_is_found_from_scratch_and_its_prior_is_logged():
    command = ["experiment=adaptive", "ir=10", "epochs=30", "precision=float32"]
    assert run_command(*command, "hydra.run.dir=run") == 0
    scores = read_metrics("run")
    # Equal sizes, as UNO has them, allow 0.67 at most here, and their error is 0.33.
    assert scores["traditional/novel"] > 0.68
    assert scores["prior/tv"] < 0.25
    rows = read_rows("run/history.csv")
    stages = list(dict.fromkeys(row["stage"] for row in rows))
    assert stages == ["pretraining", "fine_clusters", "discovery"]
    assert float(rows[-1]["prior/true_0"]) == pytest.approx(scores["traditional/one_cluster"])
    assert float(rows[-1]["prior/tv"]) == pytest.approx(scores["prior/tv"], abs=1e-5)


def test_given_weights_replace_pretraining_and_the_fine_clusters_start_from_them():
    def fine_losses(seed):
        run_command("experiment=uno", *SHORT, "epochs=1", f"seed={seed}", f"hydra.run.dir={seed}")
        monitor = Monitor()
        train(plan_of(*ADAPTIVE, f"pretrained={seed}"), monitor=monitor)
        assert {row["stage"] for row in monitor.rows} == {"fine_clusters", "discovery"}
        return [row.get("loss/fine_clusters") for row in monitor.rows]

    assert fine_losses(0) != fine_losses(1)


def test_fixed_features_have_no_fine_stage_and_keep_the_name_of_their_folder():
    assert plan_of(*ADAPTIVE).schedule == ["pretraining", "fine_clusters", "discovery"]
    stored = RunFolder(STORED / "project_4").read_config()
    data = {key: value for key, value in stored["data"].items() if key != "_target_"}
    config = compose([f"data={stored['choices']['data']}"])
    config["data"] |= data
    assert config["schedule"] == ["pretraining", "discovery"]
    assert config_hash(config) == config_hash(stored)
