"""RS, RS+ and NCL against slow loops. V = 2, B = 11, D = 8, Cb = 3, Cn = 4, and queues of 17."""

import math

import pytest
import torch
from helpers import identity_backbone
from torch.nn import functional as F

from byop_lightning import NCL, RS, RSPlus, SmallConvNet
from byop_lightning.training.methods.pretraining import LinearPretraining, RotationPretraining

LABELS = torch.tensor([0, -1, 2, -1, -1, 1, -1, -1, 0, -1, -1])
LABELED = [i for i, y in enumerate(LABELS) if y >= 0]
UNLABELED = [i for i, y in enumerate(LABELS) if y < 0]
COMMON = {"num_base": 3, "num_novel": 4, "top_k": 2, "consistency": 5, "ramp_epochs": 10}
QUEUES = {"queue_size": 17, "easy_negatives": 6}


def mean(terms):
    return torch.stack(list(terms)).mean()


def ramp(epoch):
    return math.exp(-5 * (1 - min(epoch, 10) / 10) ** 2)


def same_top_entries(first, second):
    return set(first.topk(2).indices.tolist()) == set(second.topk(2).indices.tolist())


def slow_rs(out, epoch, is_pair=same_top_entries):
    z = out["features"][0]
    a = out["base"].softmax(-1)
    p = out["novel"].softmax(-1)
    pairwise = []
    positives = 0
    for i in UNLABELED:
        for j in UNLABELED:
            s = float(is_pair(z[i], z[j]))
            c = p[0, i] @ p[1, j]
            pairwise.append(-torch.log(s * c + (1 - s) * (1 - c) + 1e-7))
            positives += s
    assert len(UNLABELED) < positives < len(pairwise)
    entropy = mean(-a[0, i, LABELS[i]].log() for i in LABELED)
    return entropy + mean(pairwise) + 5 * ramp(epoch) * (F.mse_loss(*a) + F.mse_loss(*p))


def slow_contrast(out, epoch, method, partners):
    labeled = method.labeled_queue.contents.clone()
    unlabeled = method.unlabeled_queue.contents.clone()
    queries, keys = F.normalize(out["features"], dim=-1)
    supervised = []
    neighborhood = []
    for i, q in enumerate(queries):
        queue = labeled if i in LABELED else unlabeled
        logits = torch.stack([q @ keys[i].detach(), *(q @ entry for entry in queue)]) / 0.05
        weights = torch.zeros(18)
        if i in LABELED:
            weights[0] = 1
            weights[1:] = (method.label_queue.contents[:, 0] == LABELS[i]).float()
            supervised.append(-(weights / weights.sum()) @ logits.log_softmax(0))
            continue
        weights[logits.topk(2).indices] = 0.8 / 2
        weights[0] = 0.2
        if method.hard_negatives and epoch >= 3:
            easy = unlabeled[(unlabeled @ q).argsort()[:6]]
            mixtures = [
                F.normalize(mixture, dim=0)
                for drawn in partners[i]
                for u, v in zip(easy, labeled[drawn], strict=True)
                for mixture in ((u + 2 * v) / 3, (2 * u + v) / 3)
            ]
            logits = torch.cat([logits, (torch.stack(mixtures) @ q).topk(13).values / 0.05])
        neighborhood.append(-weights @ logits.log_softmax(0)[:18])
    return 0.1 * mean(supervised) + (epoch >= 1) * mean(neighborhood)


def outputs_of(method, epoch):
    method.epoch.fill_(epoch)
    views = torch.randn(2, 11, 8)
    views[0, 3] = 1.5 * views[0, 1] + 0.01
    return {name: each.detach().requires_grad_() for name, each in method(views).items()}


def assert_same_loss(method, outputs, expected):
    actual = method.loss(outputs, LABELS).total
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(loss, list(outputs.values()), materialize_grads=True)
        for loss in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("epoch", [0, 6, 30])
def test_rs(epoch):
    method = RS(identity_backbone(8), **COMMON)
    outputs = outputs_of(method, epoch)
    assert_same_loss(method, outputs, slow_rs(outputs, epoch))


def test_rs_plus():
    method = RSPlus(identity_backbone(8), **COMMON)
    out = outputs_of(method, 6)
    wide = out["base"][0].log_softmax(-1)
    incremental = mean(-wide[i, 3 + out["novel"][0, i].argmax()] for i in UNLABELED)
    assert_same_loss(method, out, slow_rs(out, 6) + 0.05 * ramp(6) * incremental)


@pytest.mark.parametrize("hard_negatives", [0, 13])
def test_ncl_over_several_epochs(hard_negatives):
    method = NCL(identity_backbone(8), **COMMON, **QUEUES, hard_negatives=hard_negatives)
    for epoch in range(5):
        out = outputs_of(method, epoch)
        partners = NCL.draw_partners(method, 11)
        assert all(len(set(drawn.tolist())) == 6 for drawn in partners.flatten(0, 1))
        method.draw_partners = lambda _, fixed=partners: fixed
        pairwise = slow_rs(out, epoch, lambda a, b: F.cosine_similarity(a, b, dim=0) > 0.95)
        assert_same_loss(method, out, pairwise + slow_contrast(out, epoch, method, partners))
        if epoch == 0:
            queries = F.normalize(out["features"][0], dim=-1)
            torch.testing.assert_close(method.unlabeled_queue.contents[:7], queries[UNLABELED])
            torch.testing.assert_close(method.labeled_queue.contents[:4], queries[LABELED])
            assert method.label_queue.contents[:5, 0].tolist() == [0, 2, 1, 0, -1]


def test_rotation():
    objective = RotationPretraining(SmallConvNet([0.5], [0.3], side=8)).eval()
    views = torch.rand(1, 7, 1, 8, 8)
    expected = mean(
        -objective.angle_head(objective.backbone(image.rot90(turns, (1, 2))[None]))[0].log_softmax(
            0
        )[turns]
        for image in views[0]
        for turns in range(4)
    )
    actual = objective.loss(objective(views), torch.zeros(7)).total
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(x, list(objective.parameters())) for x in (actual, expected)]
    torch.testing.assert_close(*gradients)


def test_rs_plus_widens_the_supervised_head():
    earlier = LinearPretraining(identity_backbone(8), 3)
    method = RSPlus(identity_backbone(8), **COMMON)
    method.inherit(earlier.handover())
    assert torch.equal(method.base_head.weight[:3], earlier.base_head.weight)
    assert torch.equal(method.base_head.bias[:3], earlier.base_head.bias)
    assert (method.base_head.bias[3:] == earlier.base_head.bias.min() - 1).all()


@pytest.mark.parametrize("kind", [RS, RSPlus, NCL])
@pytest.mark.parametrize(("num_base", "label"), [(3, 1), (3, -1), (0, -1)])
def test_a_batch_of_one_kind_is_finite(kind, num_base, label):
    method = kind(identity_backbone(8), num_base, 4)
    method.epoch.fill_(5)
    loss = method.loss(method(torch.randn(2, 7, 8)), torch.full((7,), label)).total
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())
