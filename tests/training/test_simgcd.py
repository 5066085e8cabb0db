"""SimGCD against its authors' figures, its prior, the GCD protocol and the last-block recipe."""

from pathlib import Path

import numpy as np
import pytest
import torch
from framed import KINDS, write_framed
from helpers import SMALL, identity_backbone, plan_of, read_metrics, read_rows, run_command, train
from PIL import Image
from transformers import ViTConfig, ViTImageProcessor, ViTModel

from byop_lightning import (
    ClassDiscovery,
    CubDataModule,
    InputError,
    LastBlockBackbone,
    MarginalTarget,
    Optimization,
    SimGCD,
    SmallConvNet,
    predict_images,
)
from byop_lightning.config.composing import compose
from byop_lightning.config.settings import flatten
from byop_lightning.metrics import final_scores
from byop_lightning.training.data.batches import Batching, TrainBatches
from byop_lightning.training.data.views import ImageViews, NeighborViews

VECTORS = dict(np.load(Path(__file__).parent / "vectors" / "simgcd.npz"))
TERMS = ["supervised", "distillation", "entropy", "contrastive", "supervised_contrastive"]


def test_the_loss_is_the_authors():
    method = SimGCD(identity_backbone(), 3, 4, entropy_weight=float(VECTORS["entropy_weight"]))
    method.epoch.fill_(int(VECTORS["epoch"]))
    outputs = {x: torch.tensor(VECTORS[x], requires_grad=True) for x in ("logits", "projections")}
    labels = torch.tensor(VECTORS["labels"])
    total = method.loss(outputs, labels).total
    total.backward()
    found = method.terms(outputs, labels, torch.full((7,), 1 / 7)) | {"total": total}
    found |= {f"{name}_grad": each.grad for name, each in outputs.items()}
    assert found.keys() > set(TERMS)
    for name, value in found.items():
        np.testing.assert_allclose(value.detach(), VECTORS[name], atol=1e-5, rtol=0, err_msg=name)


def test_the_score_is_the_authors():
    truth = VECTORS["score_truth"]
    scores = final_scores(VECTORS["score_predictions"], truth, int(VECTORS["score_num_known"]))
    found = [scores[f"gcd/{part}"] for part in ("all", "old", "new")]
    np.testing.assert_allclose(found, VECTORS["score_all_old_new"], atol=1e-5, rtol=0)


def test_one_matching_serves_known_and_new_classes():
    truth = np.array([0, 0, 1, 1, 1, 1, 1, 1, 2, 2, -1])
    # The label 0 goes to the new class, which has most of it. Junk is wrong.
    choices = np.array([0, 0, 0, 0, 0, 0, 0, -1, 1, 1, 1])
    scores = final_scores(choices, truth, num_base=1)
    found = [scores[f"gcd/{part}"] for part in ("all", "old", "new", "macro")]
    assert found == pytest.approx([0.7, 0, 7 / 8, (5 / 6 + 1) / 3])
    assert "gcd/all" not in final_scores(np.array([1, 2]), np.array([1, 2]), num_base=1)


@pytest.mark.parametrize("labels", [[-1] * 4, [0] * 4, [0, -1, -1, -1]])
def test_any_mix_of_labels_gives_finite_gradients(labels):
    backbone = SmallConvNet([0.5], [0.5], side=8, widths=[4])
    method = SimGCD(backbone, 2, 3, hidden_dim=8, projection_dim=4)
    method.loss(method(torch.rand(2, 4, 1, 8, 8)), torch.tensor(labels)).total.backward()
    assert all(each.grad.isfinite().all() for each in method.parameters())


def test_a_counted_tail_counts_only_where_the_known_classes_have_one():
    target = MarginalTarget(num_base=4, num_novel=3)
    labels = torch.full((10,), -1)
    predictions = torch.tensor([0, 0, 0, 1, 6, 6, 6, 4, 4, 5])
    torch.testing.assert_close(target.shares(labels, predictions), torch.full((7,), 1 / 7))

    target.prior[:] = torch.tensor([0.8, 0.15, 0.05])
    target.base_prior[:] = torch.tensor([0.3, 0.25, 0.25, 0.2])
    assert (target.shares(labels, predictions) - 1 / 7).abs().max() < 0.002

    target.base_prior[:] = torch.tensor([0.85, 0.1, 0.03, 0.02])
    shares = target.shares(labels, predictions)
    assert shares[4:].argsort(descending=True).tolist() == [2, 0, 1]
    assert shares[6] > 2 * shares[5]
    assert shares[0] > 2 * shares[3]
    assert [float(x.sum()) for x in shares.split(4)] == pytest.approx([4 / 7, 3 / 7])


def write_pool(sizes, num_known):
    """Blobs of these sizes. Each known class has 5 labelled rows as well."""
    classes = np.r_[np.arange(num_known).repeat(5), np.arange(len(sizes)).repeat(sizes)]
    features = np.eye(32)[classes] + np.random.default_rng(0).normal(0, 0.12, (len(classes), 32))
    names = [f"c{each}" for each in classes]
    labels = [name if row < 5 * num_known else "" for row, name in enumerate(names)]
    np.savez("pool.npz", features=features, label=labels)
    Path("truth.csv").write_text("\n".join(["label", *names]))
    count = len(sizes) - num_known
    return ["data=features", "data.file=pool.npz", "data.truth=truth.csv", f"num_novel={count}"]


def test_byop_finds_a_long_tail_that_simgcd_cuts_up():
    sizes = np.geomspace(200, 4, 15).astype(int).tolist()
    data = [*write_pool(sizes * 2, 15), "epochs=12", "batch_size=128"]
    scores = {}
    for name in ("simgcd", "simgcd_byop"):
        assert run_command(*data, f"experiment={name}", f"hydra.run.dir={name}") == 0
        scores[name] = read_metrics(name)
    assert scores["simgcd_byop"]["gcd/all"] > scores["simgcd"]["gcd/all"] + 0.05
    assert scores["simgcd_byop"]["prior/tv"] < scores["simgcd"]["prior/tv"] - 0.1
    assert {"prior/estimated_2", "prior/true_2"} < read_rows("simgcd_byop/history.csv")[-1].keys()


@pytest.mark.parametrize("experiment", ["uno", "comex_byop", "rs_plus", "simgcd"])
def test_a_method_runs_alone_in_an_open_pool(experiment, monkeypatch):
    monkeypatch.setattr(ClassDiscovery, "fit", None)
    settings = [f"experiment={experiment}", "standalone=true", "epochs=2", "hydra.run.dir=run"]
    assert run_command(*write_pool([20] * 4, 2), *settings) == 0
    assert read_metrics("run").keys() > {"gcd/all", "gcd/old", "gcd/new", "gcd/macro"}


def test_alone_a_method_takes_only_a_count_or_a_prior_from_the_graph(capsys):
    data = [*write_pool([60, 20, 90, 30], 2), "experiment=simgcd", "epochs=1"]
    plan = plan_of(*data, "num_novel=auto", "prior=graph")
    target = train(plan).objective.labeler
    assert (plan.data.labels >= 0).sum() == 10
    assert target.base_prior.tolist() == pytest.approx([0.75, 0.25], abs=0.03)
    assert target.prior.tolist() == pytest.approx([0.75, 0.25], abs=0.03)
    assert run_command(*data[:4], "standalone=true", "backbone=small") == 2


def test_half_of_a_batch_is_labelled_on_average():
    labels = np.r_[np.zeros(10, int), np.full(990, -1)]
    batching = Batching(NeighborViews(), batch_size=100, labeled_share=0.5)
    inputs = torch.rand(1000, 4)
    batching.views.prepare(inputs, np.arange(10, 1000))
    drawn = torch.cat([x.labels for x in TrainBatches(inputs, labels, batching, lambda: 0)])
    assert len(drawn) == 1000
    assert (drawn >= 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_biases_and_norms_can_be_spared_the_decay():
    method = SimGCD(SmallConvNet([0.5], [0.5], widths=[4]), 2, 3, hidden_dim=8)
    groups = Optimization(decays_vectors=False).make_optimizer(method).param_groups
    decays = [(each.dim() > 1, x["weight_decay"] > 0) for x in groups for each in x["params"]]
    assert len(decays) == len(list(method.parameters()))
    assert set(decays) == {(True, True), (False, False)}


def test_a_crop_of_a_fixed_share_stays_within_the_image():
    ramp = (8 * torch.arange(32, dtype=torch.uint8)).expand(1, 3, 32, 32)
    views = ImageViews(crop_share=0.5, flip=False, jitter_odds=0, grey_odds=0)
    noise = np.random.default_rng(0).random((2, 20, views.noise_width))
    rows = views(ramp, np.zeros(20, int), noise)[:, :, 0, 0] * 255 / 8
    torch.testing.assert_close(rows[..., -1] - rows[..., 0], torch.full((2, 20), 15.0))
    assert rows[..., 0].std() > 3


@pytest.mark.parametrize(("data", "weight"), [("cifar10", 1), ("cifar100", 4), ("cub", 2)])
def test_the_fields_splits_default_to_the_authors_recipe(data, weight):
    optimization = {"lr": 0.1, "min_lr": 1e-4, "weight_decay": 5e-5, "warmup_epochs": 0}
    optimization |= {"last_stage_only": True, "decays_vectors": False}
    expected = {f"stages.discovery.optimization.{key}": x for key, x in optimization.items()}
    expected |= {"epochs": 200, "batch_size": 128, "backbone.lr_scale": "auto", "data.ir": 1}
    expected |= {"method.entropy_weight": weight, "method.teacher_epochs": 30, "open_pool": True}
    expected |= {"data.known_in_pool": 0.5, "method.hidden_dim": 2048, "schedule": ["discovery"]}
    settings = flatten(compose(["experiment=simgcd", f"data=gcd_{data}"]))
    assert {key: settings[key] for key in expected} == expected


def test_known_and_new_classes_can_have_a_ratio_each():
    data = plan_of(*SMALL, "ir=2", "+data.novel_ir=10").data
    assert (data.base_sizes[[0, -1]].tolist(), data.novel_sizes[-1]) == ([30, 15], 3)


def test_cub_takes_its_own_split_and_the_benchmarks_known_classes():
    names = [f"{kind}/{number}.png" for kind in ("001.Auk", "002.Tern") for number in range(7)]
    for name in names:
        Path("cub/images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(Path("cub/images", name))
    Path("cub/images.txt").write_text("".join(f"{i + 1} {x}\n" for i, x in enumerate(names)))
    flags = [1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    Path("cub/train_test_split.txt").write_text(
        "".join(f"{i + 1} {x}\n" for i, x in enumerate(flags))
    )
    catalog = CubDataModule("cub", known_in_pool=0.5).catalog()
    assert (catalog.base_names, catalog.novel_names) == (["001.Auk"], ["002.Tern"])
    assert [len(x.ids) for x in (catalog.labeled, catalog.unlabeled, catalog.test)] == [2, 7, 5]
    with pytest.raises(InputError, match="is not CUB"):
        CubDataModule(write_framed(Path("other"), {"red": 3, "blue": 3})).catalog()


def test_the_last_block_gives_the_same_from_tokens_as_from_images(deep_model):
    torch.manual_seed(0)
    backbone = LastBlockBackbone(str(deep_model))
    block = backbone.model.encoder.layer[-1]
    for parameter in block.parameters():
        parameter.data.normal_(0, 0.5)
    images = torch.rand(3, 3, 32, 32)
    direction = torch.randn(3, 16)
    results = []
    for inputs in (images, backbone.frozen_tokens(images).detach()):
        features = backbone(inputs)
        results.append([features, *torch.autograd.grad(features, block.parameters(), direction)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_only_dinov2_gets_a_low_rate_for_its_block_and_a_high_one_for_its_prototypes(deep_model):
    def rates(model, *more):
        settings = ["experiment=simgcd", "recipe=last_block", f"model.name={model}", *more]
        module = plan_of(*settings, "model.side=32", "data.head_size=10").module("discovery")
        groups = module.optimization.make_optimizer(module.objective).param_groups
        return {group["name"]: group["lr"] for group in groups if "decay" not in group["name"]}

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    ViTModel(ViTConfig(num_hidden_layers=2, image_size=32, **sizes)).save_pretrained("vit")
    ViTImageProcessor().save_pretrained("vit")
    authors = {"heads": 0.1, "backbone": 0.1}
    assert rates(deep_model) == pytest.approx({"heads": 0.1, "backbone": 0.0001, "prototypes": 3})
    assert rates(deep_model, "backbone.lr_scale=1") == rates("vit") == authors


def test_the_last_block_trains_on_fixed_views_and_predicts_on_images(deep_model, monkeypatch):
    write_framed(Path("labeled"), {"red": 6, "green": 6})
    write_framed(Path("pool"), dict.fromkeys(KINDS, 6), seed=1)
    made = []
    run_blocks = LastBlockBackbone.frozen_tokens
    monkeypatch.setattr(
        LastBlockBackbone, "frozen_tokens", lambda x, y: made.append(len(y)) or run_blocks(x, y)
    )
    settings = ["experiment=simgcd_byop", "recipe=last_block", "data=folder", "num_novel=2"]
    settings += ["data.labeled=labeled", "data.unlabeled=pool", f"model.name={deep_model}"]
    settings += ["model.side=32", "epochs=3", "heads.hidden_dim=8", "accelerator=cpu"]
    assert run_command(*settings, "hydra.run.dir=run") == 0
    assert sum(made) == 4 * 36

    trained = torch.load("run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    start = LastBlockBackbone(str(deep_model)).state_dict()
    changed = {x for x in start if not torch.equal(start[x], trained[f"objective.backbone.{x}"])}
    assert "model.encoder.layer.5.attention.k_proj.weight" in changed
    assert all(x.startswith(("model.encoder.layer.5.", "model.layernorm.")) for x in changed)
    rows = read_rows("run/assignments.csv")
    found = predict_images("run", "pool")
    assert [x.known_class or "" for x in found] == [row["known_class"] for row in rows]
