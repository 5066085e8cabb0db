import itertools

import pytest
import torch
from helpers import identity_backbone
from torch.nn import functional as F

from byop_lightning import UNO, ComEx, DynamicTempCE, FixedTempCE, InputError, Optimization
from byop_lightning.training.methods.pretraining import CosinePretraining
from byop_lightning.training.networks.backbones import ResNet18
from byop_lightning.training.networks.heads import ClusteringHeads

HEADS = {"num_heads": 4, "hidden_dim": 9, "projection_dim": 8}
LABELS = torch.tensor([0, -1, 1, -1, -1, 1, -1, -1, 0, -1, -1])


@pytest.mark.parametrize("criterion", [FixedTempCE(), DynamicTempCE()])
def test_swapped_loss_equals_a_plain_loop(criterion):
    torch.manual_seed(0)
    method = UNO(identity_backbone(), 2, 5, criterion=criterion, **HEADS)
    outputs = method(torch.randn(3, len(LABELS), 6))
    terms = []
    for head, (view, other) in itertools.product(range(4), itertools.permutations(range(3), 2)):
        pseudo_labels = iter(method.labeler(outputs["novel"][other, head, LABELS < 0]))
        for row, label in enumerate(LABELS):
            target = torch.zeros(7)
            if label < 0:
                target[2:] = next(pseudo_labels)
            else:
                target[label] = 1
            logits = (
                torch.cat([outputs["base"][view, row], outputs["novel"][view, head, row]]) / 0.1
            )
            rho = logits.softmax(0).max() if isinstance(criterion, DynamicTempCE) else 1
            terms.append(-target @ (rho * logits).log_softmax(0))
    torch.testing.assert_close(method.loss(outputs, LABELS).total, torch.stack(terms).mean())


@pytest.mark.parametrize("kind", [UNO, ComEx])
def test_the_perfect_head_has_the_lowest_loss(kind):
    torch.manual_seed(0)
    method = kind(identity_backbone(), 2, 7, **HEADS)
    outputs = {k: v.detach().clone() for k, v in method(torch.randn(2, len(LABELS), 6)).items()}
    perfect = torch.full((len(LABELS), 7), -1.0)
    perfect[LABELS < 0] = 2 * torch.eye(7) - 1
    outputs["novel"][:, 2] = perfect
    if kind is ComEx:
        outputs["batch_novel"][:, 2, :, 2:] = perfect
    assert method.loss(outputs, LABELS).per_head.argmin() == 2


@pytest.mark.parametrize("kind", [UNO, ComEx])
@pytest.mark.parametrize(("num_base", "label"), [(2, 1), (2, -1), (0, -1)])
def test_a_batch_of_one_kind_is_finite(kind, num_base, label):
    method = kind(identity_backbone(), num_base, 5, overclustering=3, **HEADS)
    method.loss(method(torch.randn(2, 7, 6)), torch.full((7,), label)).total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


def test_comex_adds_each_batch_expert_once():
    method = ComEx(identity_backbone(), 2, 5, **HEADS).eval()
    outputs = method(torch.randn(1, 3, 6))
    out = {k: v[0] * 10 for k, v in outputs.items()}
    prediction = method.predict(outputs)
    torch.testing.assert_close(prediction.base, out["base"] + out["batch_base"][:, :2])
    torch.testing.assert_close(prediction.novel, out["novel"] + out["batch_novel"][..., 2:])
    by_class = torch.cat([out["base"], out["novel"][3]], dim=1)
    torch.testing.assert_close(
        prediction.joint[3], by_class + out["batch_base"] + out["batch_novel"][3]
    )


@pytest.mark.parametrize(
    ("prior", "evenness"), [([0.25] * 4, 1), ([0.4, 0.3, 0.2, 0.1], 0.25), ([0.7, 0.3, 0, 0], 0)]
)
def test_comex_trusts_its_class_expert_as_the_prior_steepens(prior, evenness):
    torch.manual_seed(0)
    method = ComEx(identity_backbone(), 2, 4, **HEADS, queue_size=7)
    method.labeler.prior.copy_(torch.tensor(prior))
    outputs = method(torch.randn(2, len(LABELS), 6))
    rows = LABELS < 0
    own = method.labeler(outputs["novel"], rows)[..., rows, :]
    mean = (own + method.labeler(outputs["batch_novel"][..., 2:], rows)[..., rows, :]) / 2
    keys = F.normalize(outputs["z_novel"] + outputs["z_batch_novel"], dim=-1)[..., rows, :]
    voted = F.normalize((mean + (keys @ keys.mT / 0.1).softmax(-1) @ mean) ** 2, p=1, dim=-1)
    targets = method.pseudo_labels(outputs, "novel", rows, None)
    torch.testing.assert_close(targets[..., rows, :], evenness * voted + (1 - evenness) * own)
    assert not targets[..., ~rows, :].any()


def test_comex_gives_the_dynamic_temperature_to_unlabelled_rows_of_its_class_expert():
    gradients = []
    for criterion in (FixedTempCE(), DynamicTempCE()):
        torch.manual_seed(0)
        method = ComEx(identity_backbone(), 2, 5, criterion=criterion, **HEADS)
        outputs = method(torch.randn(2, len(LABELS), 6))
        loss = method.loss(outputs, LABELS)
        assert loss.novel_logits is outputs["novel"]
        logits = [outputs[name] for name in ("base", "novel", "batch_base", "batch_novel")]
        gradients.append(torch.autograd.grad(loss.total, logits))
    changed = [(a != b).movedim(-2, 0).flatten(1).any(1) for a, b in zip(*gradients, strict=True)]
    assert [rows.tolist() for rows in changed] == 2 * [(LABELS < 0).tolist()] + 2 * [[False] * 11]


def test_heads_are_independent():
    heads = ClusteringHeads(6, 5, **HEADS)
    heads(torch.randn(2, 7, 6))[0][:, 1].square().sum().backward()
    for parameter in (heads.hidden[0].weight, heads.weight, heads.prototypes.weight):
        assert parameter.grad.reshape(4, -1).any(dim=1).tolist() == [False, True, False, False]


def test_weights_that_do_not_fit_are_named():
    method = UNO(identity_backbone(), 2, 5, **HEADS)
    with pytest.raises(InputError, match=r"base_head.weight has shape \[3, 6\], not \[2, 6\]"):
        method.inherit(CosinePretraining(identity_backbone(), 3).handover())
    with pytest.raises(InputError, match=r"Without a place: \S*classifier\.weight"):
        method.inherit({"classifier.weight": torch.zeros(2, 6)})


@pytest.mark.parametrize(("padded", "count"), [(False, 11_168_832), (True, 10_995_008)])
def test_resnet18(padded, count):
    network = ResNet18([0.5] * 3, [0.2] * 3, padded)
    assert sum(parameter.numel() for parameter in network.parameters()) == count
    assert network.stages(torch.rand(2, 3, 32, 32)).shape == (2, 512, 4, 4)


def test_the_rate_climbs_and_then_follows_a_cosine():
    rates = [Optimization().rate(epoch, 200) for epoch in (0, 9, 10, 105, 199)]
    assert rates == pytest.approx([0.001, 0.2, 0.2, 0.1005, 0.001], abs=2e-5)
    stepped = Optimization(lr=0.1, milestones=[170])
    assert [stepped.rate(epoch, 200) for epoch in (169, 170)] == pytest.approx([0.1, 0.01])
