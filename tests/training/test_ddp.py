"""Two gloo ranks against one. A single pair of processes runs all the cases."""

import os
import socket

import numpy as np
import pytest
import torch
from helpers import LAPTOP, ONE_OF_EACH_KIND, plan_of, short, train
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer

from byop_lightning import (
    DynamicTempCE,
    GraphPriorCallback,
    InputError,
    PriorBootstrapCallback,
    SinkhornPseudoLabeler,
)
from byop_lightning.runner.trainers import make_trainer
from byop_lightning.utils.ranks import rank, world_size

pytestmark = pytest.mark.xdist_group("ddp")
FROM_ARRAYS = ["data=_arrays", "recipe=quick", "num_novel=2"]
PRETRAINED_BACKBONES = ["pretrained", "last_block"]
PLUGINS = {"bootstrap": lambda: PriorBootstrapCallback(0.5, 10, 0), "graph": GraphPriorCallback}


class Recorder(Callback):
    def __init__(self):
        self.steps = []
        self.had_no_unlabeled = False

    def on_train_start(self, trainer, module):
        self.labeler = module.objective.labeler
        module.objective.epoch.fill_(5)
        if self.labeler is not None:
            self.labeler.register_forward_hook(lambda *hook: self.steps[-1].update(targets=hook[2]))

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        module.objective.epoch.fill_(5)  # All terms are active.
        self.had_no_unlabeled |= bool((batch.labels >= 0).all())
        self.steps.append({})

    def on_before_optimizer_step(self, trainer, module, optimizer):
        grads = {
            name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None
        }
        statistics = {
            name: each.clone() for name, each in module.named_buffers() if "running" in name
        }
        self.steps[-1] |= grads | statistics

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.steps[-1]["loss"] = outputs["total"]
        if self.labeler is not None:
            self.steps[-1]["prior"] = self.labeler.prior.clone()


def record_training(experiment, *overrides):
    plan = plan_of(*short(experiment), "batch_size=6", "epochs=1", "num_novel=5", *overrides)
    plan.data.batching = plan.batching("discovery")
    recorder = Recorder()
    callbacks = [*filter(None, [plan.prior()]), recorder]
    trainer = make_trainer(plan, "discovery", callbacks, limit_train_batches=10)
    module = plan.module("discovery")
    module.optimization.lr = 0.001
    module.share_batch_norm(plan.device)
    trainer.fit(module, datamodule=plan.data)
    return recorder.steps, recorder.had_no_unlabeled


def record_scores(num_images):
    plan = plan_of(*short("uno"))
    data = plan.data
    data.inputs = data.inputs[: data.num_labeled + num_images]
    data.labels = data.labels[: data.num_labeled + num_images]
    data.unlabeled.classes = 5 + np.arange(num_images) % 5
    data.test = data.test_inputs = None
    module = plan.module("discovery")
    make_trainer(plan, "discovery", []).validate(module, datamodule=data, verbose=False)
    outcome = module.outcome
    return outcome.scores, outcome.choices.tolist(), outcome.confidences.tolist()


def train_laptop():
    plan = plan_of(*short("uno_byop"), *LAPTOP, "pretrain_epochs=0", "epochs=1")
    return train(plan).objective.backbone.state_dict()


def train_adaptive():
    plan = plan_of(*short("adaptive"), "epochs=1", "pretrain_epochs=0", "lr=0.001")
    return train(plan).objective.state_dict()


def record_refusal(*overrides, **images):
    with pytest.raises(InputError) as refusal:
        plan_of(*overrides, **images)
    return str(refusal.value)


class SomeoneElsesModule(LightningModule):
    """Passes on only its unlabelled rows, so ranks differ in shape, and one may have none."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 3)
        self.labeler = SinkhornPseudoLabeler(3)
        self.targets = []

    def training_step(self, batch, batch_idx):
        inputs, unlabeled = (each.chunk(world_size())[rank()] for each in batch)
        logits = self.head(inputs[unlabeled]).tanh()
        self.targets.append(self.labeler(logits))
        loss = DynamicTempCE()(logits, self.targets[-1], reduce=False).sum() * world_size()
        return {"loss": loss, "novel_logits": logits.detach(), "features": inputs[unlabeled]}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def record_plugin(callback):
    torch.manual_seed(0)
    batches = [(torch.randn(12, 4), torch.arange(12) < count) for count in (5, 9, 12, 8)]
    module = SomeoneElsesModule()
    ranks = {"strategy": "ddp", "plugins": [TorchElasticEnvironment()]} if world_size() > 1 else {}
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator="cpu",
        devices=world_size(),
        max_epochs=1,
        callbacks=[callback],
        **ranks,
        **quiet,
    )
    trainer.fit(module, (batch for batch in batches))
    return module.targets, module.labeler.prior


def rank_main(number, port, folder, model):
    os.environ.update(
        RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"
    )
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.distributed.init_process_group("gloo")
    results = {name: record_training(name) for name in ONE_OF_EACH_KIND}
    results |= {count: record_scores(count) for count in (7, 1)}
    results |= {name: record_plugin(make()) for name, make in PLUGINS.items()}
    results["all stages"] = train_adaptive()
    for backbone in PRETRAINED_BACKBONES:
        results[backbone] = record_training("uno_byop", f"backbone={backbone}", *model)
    results["laptop"] = train_laptop()
    results["settings"] = record_refusal(*short("uno"), f"seed={number}")
    images = np.full((8, 8, 8, 3), number, np.uint8)
    results["images"] = record_refusal(*FROM_ARRAYS, unlabeled=images)
    torch.save(results, folder / f"{number}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = (port, folder, tiny_model)
    torch.multiprocessing.start_processes(rank_main, arguments, 2, start_method="forkserver")
    return [torch.load(folder / f"{number}.pt") for number in range(2)]


@pytest.mark.parametrize("experiment", ONE_OF_EACH_KIND)
def test_two_ranks_train_as_one(ranks, experiment):
    expected = record_training(experiment)[0]
    assert len(expected) == 10
    assert any(results[experiment][1] for results in ranks), "no rank lacked unlabelled images"
    for results in ranks:
        # Sums in another order move the first layer's gradient by up to 2e-5 on some processors.
        torch.testing.assert_close(results[experiment][0], expected, atol=5e-5, rtol=1e-5)
    if "byop" in experiment:
        assert expected[-1]["prior"].std() > 0


@pytest.mark.parametrize("backbone", PRETRAINED_BACKBONES)
def test_two_ranks_fine_tune_a_model_with_an_unused_parameter_as_one(ranks, tiny_model, backbone):
    expected = record_training("uno_byop", f"backbone={backbone}", *tiny_model)[0]
    assert "objective.backbone.model.embeddings.cls_token" in expected[0]
    assert "objective.backbone.model.embeddings.mask_token" not in expected[0]
    for results in ranks:
        torch.testing.assert_close(results[backbone][0], expected, atol=1e-4, rtol=1e-4)


def test_two_ranks_take_orthogonal_steps_and_recalibrate_as_one(ranks):
    torch.testing.assert_close(ranks[0]["laptop"], ranks[1]["laptop"], atol=0, rtol=0)
    torch.testing.assert_close(ranks[0]["laptop"], train_laptop(), atol=1e-3, rtol=1e-3)


def test_two_ranks_learn_the_fine_clusters_and_then_the_classes_as_one(ranks):
    torch.testing.assert_close(ranks[0]["all stages"], ranks[1]["all stages"], atol=0, rtol=0)
    torch.testing.assert_close(ranks[0]["all stages"], train_adaptive(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("num_images", [7, 1])
def test_scores_do_not_depend_on_the_ranks(ranks, num_images):
    assert ranks[0][num_images] == ranks[1][num_images] == record_scores(num_images)


@pytest.mark.parametrize("what", ["settings", "images"])
def test_ranks_that_differ_are_refused(ranks, what):
    assert all(f"The ranks differ in their {what}" in results[what] for results in ranks)


@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_plugin_sees_all_ranks_in_someone_elses_module(ranks, plugin):
    targets, prior = record_plugin(PLUGINS[plugin]())
    assert len(ranks[1][plugin][0][0]) == 0
    joined = [torch.cat(parts) for parts in zip(*(r[plugin][0] for r in ranks), strict=True)]
    torch.testing.assert_close(joined, targets, atol=1e-5, rtol=0)
    assert prior.std() > 0
    for results in ranks:
        torch.testing.assert_close(results[plugin][1], prior)
