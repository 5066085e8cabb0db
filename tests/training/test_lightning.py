"""`DiscoveryModule` under a user's own Trainer, with what Lightning's users reach for."""

import shutil
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import STORED, assert_same_weights, read_rows
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader

import byop_lightning as byop

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
BATCHES = 3
"""An epoch of `data` has so many."""


@pytest.fixture
def data():
    digits = byop.BenchmarkDataModule("digits", head_size=30, test_size=10, batch_size=42)
    digits.setup()
    return digits


def module_for(data, backbone=None, **settings):
    torch.manual_seed(0)
    backbone = backbone or byop.SmallConvNet(data.mean, data.std, side=8, widths=[8, 16])
    method = byop.UNO(
        backbone, 5, 5, criterion=byop.DynamicTempCE(), hidden_dim=16, projection_dim=8
    )
    optimization = settings.pop("optimization", byop.Optimization(lr=0.1, warmup_epochs=0))
    return byop.DiscoveryModule(method, optimization, **settings)


def trainer_with(*callbacks, **flags):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet["enable_checkpointing"] = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    quiet["num_sanity_val_steps"] = 0
    return L.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet | flags)


def rates_and_progress(data, loader=None, ckpt_path=None, **flags):
    seen = []

    def note(trainer, module, optimizer):
        seen.append((optimizer.param_groups[0]["lr"], float(module.objective.labeler.progress)))

    trainer = trainer_with(
        LambdaCallback(on_before_optimizer_step=note), limit_val_batches=0, **flags
    )
    trainer.fit(module_for(data), loader or data, ckpt_path=ckpt_path)
    trainer.save_checkpoint("last.ckpt")
    return np.array(seen).T


@pytest.mark.parametrize("accumulate", [1, 2])
def test_max_steps_gives_the_schedule_of_as_many_epochs(data, accumulate):
    by_epochs = rates_and_progress(data, max_epochs=4, accumulate_grad_batches=accumulate)
    steps = by_epochs.shape[1]
    for others in ({}, {"max_epochs": 100}):
        flags = {"max_steps": steps, "accumulate_grad_batches": accumulate, **others}
        assert np.array_equal(rates_and_progress(data, **flags), by_epochs)
    rates, progress = by_epochs[:, :: steps // 4]
    assert rates == pytest.approx(0.001 + 0.099 * (1 + np.cos(np.pi * np.arange(4) / 4)) / 2)
    assert progress.tolist() == [0, 0.25, 0.5, 0.75]


def test_a_loader_without_a_length_has_a_schedule_over_its_steps(data):
    endless = (next(iter(data.train_dataloader())) for _ in range(999))
    rates, progress = rates_and_progress(data, endless, max_steps=4)
    assert (np.diff(rates) < 0).all()
    assert progress.tolist() == [0, 0.25, 0.5, 0.75]


def test_a_resumed_schedule_follows_the_new_length(data):
    whole = rates_and_progress(data, max_epochs=4)
    rates_and_progress(data, max_epochs=2)
    resumed = rates_and_progress(data, max_epochs=4, ckpt_path="last.ckpt")
    assert np.array_equal(resumed, whole[:, 2 * BATCHES :])


def test_the_prior_moves_once_in_an_accumulated_step(data):
    priors = []
    estimator = byop.PriorBootstrapCallback(mu=0.5, queue_size=10, warmup_epochs=0)
    note = LambdaCallback(on_train_batch_end=lambda *_: priors.append(estimator.prior.clone()))
    trainer = trainer_with(estimator, note, max_epochs=2, accumulate_grad_batches=2)
    trainer.fit(module_for(data), data)
    moves = np.diff([torch.full((5,), 0.2), *priors], axis=0).any(axis=1)
    assert moves.tolist() == [False, True, True] * 2


def test_a_logger_gets_the_true_rate_the_loss_the_scores_and_the_prior(data):
    rates = rates_and_progress(data, max_epochs=3)[0, ::BATCHES]
    callbacks = [LearningRateMonitor(), byop.PriorBootstrapCallback(0.5, 10, 0)]
    module = module_for(data)
    trainer = trainer_with(*callbacks, max_epochs=3, logger=CSVLogger("."), log_every_n_steps=1)
    trainer.fit(module, data)
    rows = read_rows("lightning_logs/version_0/metrics.csv")

    def logged(key):
        return [float(row[key]) for row in rows if row[key]]

    assert logged("lr-SGD/heads") == pytest.approx(rates)
    assert logged("loss/discovery") == pytest.approx(np.reshape(logged("loss"), (3, -1)).mean(1))
    assert logged("prior/estimated_0")[-1] == pytest.approx(float(callbacks[1].prior.max()))
    assert logged("aware/base")[-1] == pytest.approx(module.outcome.scores["aware/base"])


@pytest.mark.parametrize("validate_every", [1, 2])
def test_early_stopping_and_checkpoints_follow_the_epochs_loss(data, validate_every):
    stop = EarlyStopping("loss", min_delta=100, patience=1)
    save = ModelCheckpoint("saved", monitor="loss")
    module = module_for(data)
    trainer = trainer_with(stop, save, max_epochs=50, check_val_every_n_epoch=validate_every)
    trainer.fit(module, data)
    assert trainer.current_epoch == 2 * validate_every
    assert float(save.best_model_score) == pytest.approx(module.sums.loss)
    assert_same_weights(byop.DiscoveryModule.load_from_checkpoint(save.best_model_path), module)


def test_a_fast_dev_run_fits_tests_and_predicts(data):
    module = module_for(data)
    trainer = trainer_with(byop.PriorBootstrapCallback(), fast_dev_run=True)
    trainer.fit(module, data)
    assert trainer.global_step == 1
    assert np.isfinite(list(trainer.test(module, data, verbose=False)[0].values())).all()
    assert len(trainer.predict(module, data)) == 1


def test_adamw_has_a_rate_of_its_own_and_learns(data):
    module = module_for(data, optimization=byop.Optimization(optimizer="adamw", warmup_epochs=0))
    losses = []
    note = LambdaCallback(on_train_epoch_end=lambda *_: losses.append(module.sums.loss))
    trainer = trainer_with(note, max_epochs=15, limit_val_batches=0)
    trainer.fit(module, data)
    assert type(trainer.optimizers[0]) is torch.optim.AdamW
    assert 1e-5 < module.epoch_rate < 1e-4
    assert losses[-1] < 0.8 * losses[0]


def test_gradients_are_clipped_under_mixed_precision(data):
    trainer = trainer_with(max_steps=1, precision="bf16-mixed", gradient_clip_val=1e-9)
    module = module_for(data, optimization=byop.Optimization(warmup_epochs=0, weight_decay=0))
    before = module.objective.backbone.stages[0][0].weight.detach().clone()
    trainer.fit(module, data)
    torch.testing.assert_close(module.objective.backbone.stages[0][0].weight.detach(), before)


def test_a_first_step_that_overflows_in_float16_is_skipped(data, monkeypatch):
    # Memory that nothing has written holds anything, and here the worst.
    monkeypatch.setattr(torch, "empty_like", lambda like, **_: torch.full_like(like, torch.nan))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-36)
    trainer = trainer_with(max_steps=3, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    module = module_for(data)
    before = module.objective.backbone.stages[0][0].weight.detach().clone()
    trainer.fit(module, data)
    assert scaler.get_scale() == 16
    assert all(each.isfinite().all() for each in module.parameters())
    assert not torch.equal(module.objective.backbone.stages[0][0].weight, before)


def test_a_bare_checkpoint_tests_and_predicts_as_its_training_ended(data):
    module = module_for(data, logit_adjustment="exact")
    trainer = trainer_with(byop.PriorBootstrapCallback(0.5, 10, 0), max_epochs=3)
    trainer.fit(module, data)
    trainer.save_checkpoint("bare.ckpt", weights_only=True)
    loaded = byop.DiscoveryModule.load_from_checkpoint("bare.ckpt")
    assert type(loaded.objective.criterion) is byop.DynamicTempCE
    (batch,) = trainer_with().predict(loaded, data)
    assert np.array_equal(batch["labels"], module.outcome.choices)
    assert batch["index"].tolist() == list(range(len(data.truth)))
    (scores,) = trainer_with().test(loaded, data, verbose=False)[:1]
    assert scores == pytest.approx(module.outcome.scores | module.outcome.head_numbers())


@pytest.mark.parametrize("stored", [None, "format_1/finished", "checkpoint_3/finished"])
def test_a_runs_checkpoint_loads_alone(stored, digits_run):
    run = STORED / stored if stored else digits_run
    loaded = byop.DiscoveryModule.load_from_checkpoint(
        shutil.copy(run / "checkpoints/last.ckpt", ".")
    )
    (batch,) = trainer_with().predict(loaded, byop.BenchmarkDataModule("digits", head_size=30))
    clusters = [int(row["cluster"]) for row in read_rows(run / "assignments.csv")]
    assert (batch["labels"] - 5).tolist() == clusters
    saved = torch.load("last.ckpt")["state_dict"]
    torch.testing.assert_close(loaded.state_dict(), saved)


def test_a_fine_tuned_model_loads_without_its_folder(data, tiny_model):
    shutil.copytree(tiny_model[0].partition("=")[2], "model")
    module = module_for(data, byop.PretrainedBackbone("model", 16))
    trainer = trainer_with(max_steps=1, limit_val_batches=0)
    trainer.fit(module, data)
    trainer.save_checkpoint("last.ckpt")
    shutil.rmtree("model")
    assert_same_weights(byop.DiscoveryModule.load_from_checkpoint("last.ckpt"), module)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_loading_runs_no_code_from_the_file(digits_run, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("planted.py").write_text("open('touched', 'w')\nclass Method: pass")
    checkpoint = torch.load(digits_run / "checkpoints/last.ckpt")
    described = checkpoint["byop_lightning_module"]
    for changed in [
        {"hyper_parameters": Touches()},
        {"byop_lightning_module": described | {"method": {"_target_": "planted.Method"}}},
        {
            "byop_lightning_module": described
            | {"method": {"_target_": "io.open", "_args_": ["touched", "w"]}}
        },
    ]:
        torch.save(checkpoint | changed, "bad.ckpt")
        with pytest.raises(byop.InputError):
            byop.DiscoveryModule.load_from_checkpoint("bad.ckpt", weights_only=False)
    assert not Path("touched").exists()
    assert "planted" not in sys.modules


FORMS = {
    "a list of views": lambda image, label: ([image, image.flip(-1)], label),
    "stacked views": lambda image, label: (torch.stack([image, image.flip(-1)]), label),
    "views side by side": lambda image, label: (image, image.flip(-1), label),
    "an index": lambda image, label: ([image, image.flip(-1)], label, 7),
}


def test_your_own_loaders_train_test_and_predict(data):
    images = data.inputs / 255
    true_classes = np.r_[data.labeled.classes, data.truth]
    trained = []
    # The last loader holds the novel classes too, which training must not see.
    for form, labels in [
        *((x, data.labels) for x in FORMS.values()),
        (FORMS["an index"], true_classes),
    ]:
        loader = DataLoader(list(map(form, images, labels)), batch_size=42)
        trained.append(module_for(data))
        trainer_with(byop.PriorBootstrapCallback(0.5, 10, 0), max_epochs=2).fit(trained[-1], loader)
        assert_same_weights(trained[-1], trained[0])
    module = trained[0]
    assert module.objective.labeler.prior.std() > 0

    test_set = list(zip(data.test_inputs / 255, data.test.classes, strict=True))
    (scores,) = trainer_with().test(module, DataLoader(test_set, batch_size=30), verbose=False)
    ours = trainer_with().test(module, data, verbose=False)[0]
    for key in ("aware/base", "aware/novel", "agnostic/all"):
        assert scores[key] == pytest.approx(ours[key])
    batches = trainer_with().predict(module, DataLoader(images[data.num_labeled :], batch_size=30))
    assert np.array_equal(torch.cat([each["labels"] for each in batches]), module.outcome.choices)


def test_a_batch_of_another_form_is_explained(data):
    with pytest.raises(byop.InputError, match=r"\(views, labels\)"):
        trainer_with().fit(module_for(data), DataLoader([{"image": torch.zeros(1, 8, 8)}] * 4))


class Recording(byop.PriorEstimator):
    def __init__(self, answer):
        self.answer = answer
        self.sizes = []

    def update(self, prior, logits):
        self.sizes.append(logits.shape)
        return self.answer


def test_your_own_estimator_sees_each_steps_unlabelled_logits(data):
    estimator = Recording([4, 3, 2, 1, 0])
    module = module_for(data)
    trainer_with(estimator, max_epochs=2, accumulate_grad_batches=BATCHES).fit(module, data)
    assert estimator.sizes == [(len(data.truth), 5)] * 2
    assert module.objective.labeler.prior.tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])


@pytest.mark.parametrize("answer", [None, [1, 1], [0] * 5, [np.nan] * 5, [-1, 1, 1, 1, 1]])
def test_an_estimator_that_returns_no_prior_is_named(data, answer):
    with pytest.raises(byop.InputError, match=r"Recording\.update must return 5"):
        trainer_with(Recording(answer)).fit(module_for(data), data)
