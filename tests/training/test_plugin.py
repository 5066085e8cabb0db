import re
from collections import deque
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from byop_lightning import InputError, PriorBootstrapCallback, SinkhornPseudoLabeler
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
    trainer = SimpleNamespace(global_step=1, current_epoch=epoch, is_last_batch=is_last)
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


def test_the_docs_example_finds_the_long_tail():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)[1]
    names = {"__name__": "example"}
    exec(code, names)
    found = names["byop"].prior.sort(descending=True).values
    torch.testing.assert_close(found, torch.tensor([0.8, 0.2]), atol=0.05, rtol=0)
    torch.testing.assert_close(names["model"].labeler.prior, names["byop"].prior)
