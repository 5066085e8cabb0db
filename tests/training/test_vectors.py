"""Against inputs and outputs recorded from the code of UNO's, ComEx's and BYOP's authors."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import identity_backbone

from byop_lightning import UNO, ComEx, DynamicTempCE, PriorBootstrapCallback, SinkhornPseudoLabeler
from byop_lightning.training.data.benchmarks import BENCHMARKS
from byop_lightning.training.data.long_tail import class_sizes
from byop_lightning.training.metrics import HeadConfusion, mean_over_heads

VECTORS = Path(__file__).parent / "vectors"
PROTOCOL = json.loads((VECTORS / "protocol.json").read_text())
SHAPE = {"num_base": 4, "num_novel": 5, "num_heads": 3, "hidden_dim": 4, "projection_dim": 8}


def load(name):
    return {key: torch.from_numpy(value) for key, value in np.load(VECTORS / f"{name}.npz").items()}


def assert_matches(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0, check_dtype=False)


def check_step(method, vectors, step):
    names = [key.removeprefix("grad_") for key in vectors if key.startswith("grad_")]
    outputs = {name: vectors[name][step].clone().float().requires_grad_() for name in names}
    swapped = []
    hook = method.criterion.register_forward_hook(lambda _, args, __: swapped.append(args[1]))
    loss = method.loss(outputs, vectors["labels"][step])
    hook.remove()
    loss.total.backward()
    assert_matches(swapped[0].flip(0), vectors["targets"][step])
    if "targets_over" in vectors:
        assert_matches(swapped[-1].flip(0), vectors["targets_over"][step])
    if "loss_per_head" in vectors:
        assert_matches(loss.per_head, vectors["loss_per_head"][step])
    assert_matches(loss.total, vectors["loss"][step])
    for name, output in outputs.items():
        gradient = torch.zeros_like(output) if output.grad is None else output.grad
        assert_matches(gradient, vectors[f"grad_{name}"][step])


@pytest.mark.parametrize("case", range(5))
def test_sinkhorn(case):
    vectors = load("sinkhorn")
    labeler = SinkhornPseudoLabeler(len(vectors[f"prior_{case}"]))
    labeler.prior.copy_(vectors[f"prior_{case}"])
    assert_matches(labeler(vectors[f"logits_{case}"]), vectors[f"targets_{case}"])


def test_uno():
    method = UNO(identity_backbone(), **SHAPE, overclustering=3)
    vectors = load("uno")
    for step in range(len(vectors["loss"])):
        check_step(method, vectors, step)


def test_comex():
    method = ComEx(identity_backbone(), **SHAPE, overclustering=3, queue_size=40)
    vectors = load("comex")
    for step in range(len(vectors["loss"])):
        check_step(method, vectors, step)


def test_uno_byop():
    method = UNO(identity_backbone(), **SHAPE, criterion=DynamicTempCE())
    vectors = load("uno_byop")
    callback = PriorBootstrapCallback(mu=0.5, queue_size=60, base_queue_size=48, warmup_epochs=0)
    trainer = SimpleNamespace(
        current_epoch=0,
        global_step=1,
        is_last_batch=False,
        max_steps=-1,
        max_epochs=1,
        num_training_batches=9,
    )
    callback.on_fit_start(trainer, method)
    for step in range(len(vectors["loss"])):
        outputs = {f"{name}_logits": vectors[name][step] for name in ("novel", "base")}
        outputs["unlabeled"] = vectors["labels"][step] < 0
        callback.on_train_batch_end(trainer, method, outputs, None, step)
        assert_matches(callback.prior, vectors["prior_novel"][step])
        assert_matches(callback.base_prior, vectors["prior_base"][step])
        check_step(method, vectors, step)


@pytest.mark.parametrize("split", PROTOCOL["splits"], ids=lambda s: f"{s['data']}-{s['ir']}")
def test_split_counts(split):
    benchmark = BENCHMARKS[split["data"].replace("-", "_")]
    assert class_sizes(benchmark.num_base, benchmark.largest, split["ir"]) == split["base"]
    assert class_sizes(benchmark.num_novel, benchmark.largest, split["ir"]) == split["novel"]


@pytest.mark.parametrize("case", PROTOCOL["clustering"])
def test_clustering_scores(case):
    labels = torch.tensor(case["labels"])
    predictions = torch.tensor(case["predictions"])
    metric = HeadConfusion(1, int(labels.max()) + 1, int(predictions.max()) + 1)
    metric.update(torch.nn.functional.one_hot(predictions)[None], labels)
    scores = mean_over_heads(metric.numpy(), labels.bincount().numpy())
    assert scores[""] == pytest.approx(case["acc"], abs=1e-9)
    for name in ("many", "medium", "few", "nmi", "ari"):
        assert scores[f"_{name}"] == pytest.approx(case[name], abs=1e-9)
