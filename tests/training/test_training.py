import logging

import numpy as np
import pytest
import torch
from helpers import EXPERIMENTS, LAPTOP, SHORT, assert_same_weights, plan_of, short, train
from lightning.pytorch import Callback, Trainer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import byop_lightning as byop
from byop_lightning.runner.stage_cache import StageCache
from byop_lightning.runner.trainers import make_trainer
from byop_lightning.training.callbacks import Monitor


def fit_discovery(plan, *callbacks, module=None):
    module = module or plan.module("discovery")
    plan.data.batching = plan.batching("discovery")
    callbacks = [*filter(None, [plan.prior()]), Monitor(), *callbacks]
    make_trainer(plan, "discovery", callbacks).fit(module, datamodule=plan.data)
    return module


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_scrambling_the_hidden_labels_changes_no_weight(experiment, tmp_path):
    honest, scrambled = (
        plan_of(*short(experiment), "epochs=3", "validate_every=1", f"cache_dir={tmp_path / name}")
        for name in "ab"
    )
    scrambled.data.truth[:] = 5 + np.arange(len(scrambled.data.truth)) % 5
    scrambled.data.test.classes[:] = scrambled.data.test.classes[::-1].copy()
    first = train(honest)
    second = train(scrambled)
    assert_same_weights(first, second)
    assert np.array_equal(first.outcome.choices, second.outcome.choices)
    assert first.outcome.scores != second.outcome.scores


def test_uno_byop_learns_digits():
    scores = train(plan_of("epochs=25", "pretrain_epochs=10", "precision=float32")).outcome.scores
    assert scores["aware/base"] > 0.85
    assert scores["traditional/novel_nmi"] > 0.4
    assert scores["prior/tv"] < 0.3  # A uniform prior has 0.327.


def test_the_six_ablations_are_config_alone():
    losses = set()
    for prior in ("uniform", "oracle", "estimated"):
        for loss in ("fixed", "dynamic"):
            module = train(plan_of(*SHORT, "experiment=uno", f"prior={prior}", f"loss={loss}"))
            losses.add(float(module.head_losses.sum()))
            assert (module.outcome.scores["prior/tv"] < 1e-6) == (prior == "oracle")
    assert len(losses) == 6


def test_a_cache_hit_changes_no_result(tmp_path, monkeypatch):
    monitors = Monitor(), Monitor()
    first = train(plan_of(*SHORT, f"cache_dir={tmp_path}"), monitor=monitors[0])
    monkeypatch.setattr(StageCache, "store", None)
    assert_same_weights(first, train(plan_of(*SHORT, f"cache_dir={tmp_path}"), monitor=monitors[1]))
    assert monitors[0].rows == monitors[1].rows


def test_pretrained_weights_are_shared_by_what_determines_them():
    def key(*overrides):
        return StageCache(plan_of(*SHORT, *overrides), "pretraining").path

    assert key() == key("experiment=comex", "mu=0.5", "epochs=3")
    changes = [
        "seed=1",
        "ir=5",
        "lr=0.1",
        "pretrain_epochs=3",
        "augment.padding=2",
        "precision=bfloat16",
    ]
    assert len({key(), *map(key, changes)}) == len(changes) + 1


@pytest.mark.parametrize("experiment", ["uno", "uno_byop"])
def test_a_loss_needs_novel_logits_only_for_an_estimated_prior(experiment, monkeypatch):
    loss = byop.UNO.loss
    monkeypatch.setattr(byop.UNO, "loss", lambda *given: byop.Loss(loss(*given).total))
    plan = plan_of(*SHORT, f"experiment={experiment}")
    monitor = Monitor()
    if experiment == "uno":
        assert train(plan, monitor=monitor).outcome.scores["aware/base"] > 0.5
        assert monitor.rows[-1]["prior/used_ratio"] == 1
    else:
        with pytest.raises(byop.InputError, match=r"novel_logits.*Method's Loss"):
            train(plan)


def test_a_loss_that_is_a_bare_tensor_is_named(monkeypatch):
    monkeypatch.setattr(byop.UNO, "loss", lambda _, outputs, *__: outputs["base"].sum())
    with pytest.raises(byop.InputError, match=r"UNO\.loss must return a Loss"):
        fit_discovery(plan_of(*SHORT))


def test_fewer_images_than_a_batch_still_train():
    module = fit_discovery(plan_of(*SHORT, "batch_size=4096"))
    assert module.trainer.global_step == 8


def test_prototypes_keep_unit_length():
    lengths = train(plan_of(*SHORT)).objective.heads["novel"].prototypes.weight.norm(dim=-1)
    torch.testing.assert_close(lengths, torch.ones_like(lengths))


def test_rs_trains_only_the_last_stage_and_gives_no_agnostic_score():
    plan = plan_of(*short("rs"))
    before = plan.module("discovery").objective.backbone
    after = fit_discovery(plan).objective.backbone
    assert torch.equal(before.stages[2][0].weight, after.stages[2][0].weight)
    assert not torch.equal(before.stages[2][1].running_mean, after.stages[2][1].running_mean)
    assert not torch.equal(before.stages[3][0].weight, after.stages[3][0].weight)
    scores = train(plan).outcome.scores
    assert "aware/novel" in scores
    assert not [key for key in scores if "agnostic" in key or "prior" in key or "adjusted" in key]


def test_collapse_gives_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("byop_lightning"), "propagate", True)
    plan = plan_of(*SHORT)
    module = plan.module("discovery")
    module.objective.heads["novel"].register_forward_hook(lambda _, __, out: (out[0] * 0, out[1]))
    fit_discovery(plan, module=module)
    assert "collapsed" in caplog.text


def test_the_exported_parts_work_with_a_plain_trainer():
    data = byop.BenchmarkDataModule("digits", head_size=30, batch_size=32)
    data.setup()
    method = byop.UNO(byop.SmallConvNet(data.mean, data.std, 8), 5, 5, hidden_dim=16)
    module = byop.DiscoveryModule(method)
    prior = byop.PriorBootstrapCallback(0.5, 20, 0)
    trainer = Trainer(max_epochs=2, callbacks=[prior], logger=False, accelerator="cpu")
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["aware/base"] == pytest.approx(
        module.outcome.scores["aware/base"]
    )
    assert method.labeler.prior.std() > 0
    assert all(getattr(byop, name) for name in byop.__all__)


class HostReads(Callback):
    """Lists what would make the host wait for a GPU, in all of an epoch's steps but the last."""

    def __init__(self):
        self.seen = seen = []

        class Methods(TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                if func.__name__ in ("cpu", "numpy", "tolist", "__array__"):
                    seen.append(func.__name__)
                return func(*args, **kwargs or {})

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                is_masking = "index" in str(func) and any(
                    getattr(each, "dtype", None) == torch.bool
                    for arg in args
                    if isinstance(arg, list | tuple)
                    for each in arg
                )
                waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
                if is_masking or (waits & set(func.tags) and func != torch.ops.aten.index.Tensor):
                    seen.append(str(func))
                return func(*args, **kwargs or {})

        self.modes = Methods(), Operators()

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if batch_idx == 0:
            for mode in self.modes:
                mode.__enter__()
        if trainer.is_last_batch:
            for mode in reversed(self.modes):
                mode.__exit__(None, None, None)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_step_reads_nothing_from_the_device(experiment):
    fit_discovery(plan_of(*short(experiment), "epochs=2", "num_novel=5"), reads := HostReads())
    assert reads.seen == []


def test_a_step_of_the_laptop_recipe_reads_nothing_either():
    fit_discovery(plan_of(*short("comex_byop"), *LAPTOP, "epochs=2"), reads := HostReads())
    assert reads.seen == []


def test_that_count_notices_reads():
    class Reader(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            if batch_idx == 0:
                float(outputs["total"])
                batch.labels[batch.labels < 0].tolist()

    fit_discovery(plan_of(*SHORT, "epochs=1"), reads := HostReads(), Reader())
    assert len(reads.seen) == 3


@pytest.mark.parametrize("experiment", ["uno_byop", "comex_byop"])
def test_compiled_code_is_not_compiled_again(experiment, monkeypatch):
    graphs = []
    compile = torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile(f, backend=counting, dynamic=False)
    )
    module = fit_discovery(plan_of(*short(experiment), "epochs=3", "compile=true"))
    assert module.objective.labeler.prior.std() > 0
    assert len(graphs) == 2  # The network and the loss.
