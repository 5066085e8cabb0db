import itertools
import re
from collections import deque
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, identity_backbone
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from byop_lightning import (
    UNO,
    DiscoveryModule,
    GraphPriorCallback,
    InputError,
    PriorBootstrapCallback,
    PriorEstimator,
    SinkhornPseudoLabeler,
)
from byop_lightning.byop.batches import Fifo


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("rows", [0, 1, 40])
def test_sinkhorn_stays_finite(dtype, rows):
    torch.manual_seed(0)
    labeler = SinkhornPseudoLabeler(5, epsilon=0.01)
    labeler.prior.copy_(torch.tensor([0.7, 0.2, 0.1, 0, 0]))
    logits = (torch.randn(2, 40, 5) * 50).to(dtype)
    unlabeled = torch.arange(40) < rows
    torch.testing.assert_close(labeler(logits, unlabeled).sum(-1), unlabeled.float().expand(2, -1))
    torch.testing.assert_close(labeler(logits[:, :rows]).sum(-1), torch.ones(2, rows))


def test_sinkhorn_reaches_the_prior_and_ignores_labelled_rows():
    torch.manual_seed(0)
    labeler = SinkhornPseudoLabeler(3, iterations=200)
    labeler.prior.copy_(torch.tensor([0.1, 0.6, 0.3]))
    logits = torch.rand(120, 3) * 0.3
    unlabeled = torch.arange(120) % 4 > 0
    targets = labeler(logits, unlabeled)[unlabeled]
    torch.testing.assert_close(targets.mean(0).sort().values, torch.tensor([0.1, 0.3, 0.6]))
    torch.testing.assert_close(targets, labeler(logits[unlabeled]))


@given(st.integers(1, 7), st.lists(st.lists(st.booleans(), min_size=1, max_size=12), max_size=6))
def test_queue_matches_a_deque(size, masks):
    queue = Fifo(torch.full((size, 1), -1))
    reference = deque(maxlen=size)
    count = 0
    for mask in map(torch.tensor, masks):
        values = count + torch.arange(len(mask))
        count += len(mask)
        queue.push(values[:, None], mask)
        reference.extend(values[mask].tolist())
        assert sorted(queue.contents[queue.contents >= 0].tolist()) == list(reference)
        assert bool(queue.is_full) == (len(reference) == size)


def feed(callback, labeler, classes, epoch=0, is_last=False):
    trainer = SimpleNamespace(
        global_step=1,
        current_epoch=epoch,
        is_last_batch=is_last,
        max_steps=-1,
        max_epochs=9,
        num_training_batches=9,
    )
    callback.on_fit_start(trainer, labeler)
    callback.on_train_batch_end(trainer, labeler, {"novel_logits": torch.eye(2)[classes]}, None, 0)
    return labeler.prior.tolist()


def test_prior_waits_for_a_full_queue_and_for_the_warm_up():
    callback = PriorBootstrapCallback(0.5, 4, warmup_epochs=1)
    labeler = SinkhornPseudoLabeler(2)
    assert feed(callback, labeler, [1, 1, 1], epoch=1) == [0.5, 0.5]
    assert feed(callback, labeler, [1], epoch=0) == [0.5, 0.5]
    assert feed(callback, labeler, [1], epoch=1) == [0.25, 0.75]


def test_a_queue_of_one_epoch_survives_a_checkpoint():
    callback = PriorBootstrapCallback(0, None, 0)
    labeler = SinkhornPseudoLabeler(2)
    feed(callback, labeler, [0, 0, 0, 0], is_last=True)
    feed(callback, labeler, [1, 1, 1], epoch=1)
    restored = PriorBootstrapCallback(0, None, 0)
    restored.load_state_dict(callback.state_dict())
    assert feed(restored, labeler, [0], epoch=1) == [0.25, 0.75]


def test_misuse_is_named():
    callback = PriorBootstrapCallback()
    labeler = SinkhornPseudoLabeler(5)
    with pytest.raises(InputError, match="exactly one pseudo-labeler"):
        callback.on_fit_start(None, torch.nn.Linear(1, 1))
    with pytest.raises(InputError, match="novel_logits"):
        callback.on_train_batch_end(None, labeler, {"loss": 1}, None, 0)
    with pytest.raises(InputError, match="novel logits alone"):
        labeler(torch.zeros(3, 9))


def run_example(seed, *, blocks=1):
    codes = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)
    assert "seed_everything(0)" in codes[0]
    names = {"__name__": "example"}
    code = "".join(codes[:blocks]).replace("seed_everything(0)", f"seed_everything({seed})")
    exec(code.replace("logger=False", "barebones=True"), names)
    return names


def assert_tail(prior, largest=0.8):
    expected = torch.tensor([largest, 1 - largest])
    torch.testing.assert_close(prior.sort(descending=True).values, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("seed", range(10))
def test_the_docs_examples_find_the_long_tail(seed):
    names = run_example(seed, blocks=2)
    assert_tail(names["byop"].prior)
    assert_tail(names["graph"].prior)
    torch.testing.assert_close(names["model"].labeler.prior, names["byop"].prior)


class Teller(LightningModule):
    """Its logits and its features show each row's class, and it skips the batches in `skipped`."""

    def __init__(self, skipped=()):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.labeler = SinkhornPseudoLabeler(2)
        self.skipped = skipped

    def training_step(self, classes, batch_idx):
        if batch_idx in self.skipped:
            return None
        views = torch.eye(16)[classes] + 0.1 * torch.randn(2, len(classes), 16)
        step = {"loss": self.weight**2, "novel_logits": views[..., :2], "features": views}
        return step | {"unlabeled": classes < 2}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Counting(PriorEstimator):
    warmup_epochs = 1

    def update(self, prior, logits):
        return logits.argmax(dim=-1).bincount()


TAILED = torch.tensor([0] * 40 + [1] * 10 + [2] * 30)
CALLBACKS = {
    "bootstrap": lambda: PriorBootstrapCallback(mu=0, queue_size=100, warmup_epochs=1),
    "queue of an epoch": lambda: PriorBootstrapCallback(mu=0, queue_size=None, warmup_epochs=1),
    "own rule": Counting,
    "graph": lambda: GraphPriorCallback(max_rows=300),
}


def fit(callback, batches, module=None, **flags):
    torch.manual_seed(0)
    module = module or Teller()
    Trainer(accelerator="cpu", barebones=True, callbacks=[callback], **flags).fit(module, batches)
    return module.labeler.prior


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_step_that_returns_none_is_skipped_also_at_the_end_of_an_epoch(name):
    loader = DataLoader([TAILED] * 6, batch_size=None)
    assert_tail(fit(CALLBACKS[name](), loader, Teller(skipped=(0, 5)), max_epochs=3))


@pytest.mark.parametrize("name", CALLBACKS)
@pytest.mark.parametrize("flags", [{}, {"max_epochs": 15}])
def test_the_prior_moves_under_an_endless_loader(name, flags):
    assert_tail(fit(CALLBACKS[name](), itertools.repeat(TAILED), max_steps=220, **flags))


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (PriorBootstrapCallback(queue_size=100), "never moved.*warmup_epochs=5"),
        (PriorBootstrapCallback(warmup_epochs=0), "never moved.*queue_size=6000"),
        (PriorBootstrapCallback(0.5, 10, 0, base_queue_size=5), "base_queue_size had no effect"),
        (Counting(), "never moved.*warmup_epochs=1"),
        (GraphPriorCallback(), "never set the prior.*max_rows=10000"),
    ],
)
def test_a_setting_that_had_no_effect_is_named(callback, message):
    with pytest.warns(UserWarning, match=message):
        fit(callback, itertools.repeat(TAILED), max_steps=5)


def test_the_graph_prior_invents_no_tail_and_follows_a_change_when_it_is_due():
    class Changing:
        def __iter__(self):
            is_early = module.current_epoch == 0
            return iter([torch.arange(50) % 2 if is_early else TAILED] * 6)

    for epochs, largest in [(2, 0.5), (3, 0.8)]:
        module = Teller()
        prior = fit(GraphPriorCallback(refresh_every=2), Changing(), module, max_epochs=epochs)
        assert_tail(prior, largest)


def test_the_graph_prior_does_not_wait_for_the_end_of_a_long_epoch():
    loader = DataLoader([TAILED] * 1000, batch_size=None)
    assert_tail(fit(GraphPriorCallback(max_rows=300), loader, max_steps=6))


def test_the_graph_prior_takes_our_module_on_a_users_loader():
    classes = TAILED.repeat(6)
    points = torch.eye(16)[classes] + 0.1 * torch.randn(len(classes), 16)
    pairs = TensorDataset(points, points, torch.where(classes == 2, 0, -1))
    method = UNO(identity_backbone(16), num_base=1, num_novel=2, hidden_dim=8, projection_dim=4)
    trainer = Trainer(barebones=True, max_epochs=1, callbacks=[GraphPriorCallback()], devices=1)
    trainer.fit(DiscoveryModule(method), DataLoader(pairs, batch_size=80))
    assert_tail(method.labeler.prior)


def test_the_graph_prior_names_what_a_step_lacks():
    class Silent(Teller):
        def training_step(self, classes, batch_idx):
            return self.weight**2

    with pytest.raises(InputError, match='"features"'):
        fit(GraphPriorCallback(), itertools.repeat(TAILED), Silent(), max_steps=1)
