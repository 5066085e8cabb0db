import numpy as np
import pytest
import torch
from helpers import plan_of, train

from byop_lightning import SinkhornPseudoLabeler
from byop_lightning.clustering.neighbors import centered
from byop_lightning.metrics import total_variation
from byop_lightning.training.methods.labelers import ParametricTailLabeler, RelaxedLabeler
from byop_lightning.training.priors import _renumbered


def blobs(sizes, noise=0.15):
    random = np.random.default_rng(0)
    classes = np.repeat(range(len(sizes)), sizes)
    features = np.eye(32)[classes] + random.normal(0, noise, (len(classes), 32))
    return centered(features.astype(np.float32)), classes


def test_a_refresh_keeps_the_numbers_that_the_heads_have_learnt():
    earlier = np.array([2, 2, 0, 0, 1, 1])
    assert _renumbered(np.array([0, 0, 1, 1, 1, 2]), earlier, 3).tolist() == [2, 2, 0, 0, 0, 1]


@pytest.mark.parametrize(("sizes", "ratios"), [([90, 30, 10], (4, 12)), ([40, 40, 40], (1, 1.5))])
def test_the_parametric_tail_follows_the_logits(sizes, ratios):
    torch.manual_seed(0)
    labeler = ParametricTailLabeler(3, epsilon=0.05, iterations=20, buffer_size=130)
    logits = torch.eye(3)[np.repeat(range(3), sizes)] * 0.3 + 0.03 * torch.randn(sum(sizes), 3)
    for _ in range(90):
        labeler(logits)
    first, second, third = labeler.prior.tolist()
    assert ratios[0] <= first / third <= ratios[1]
    assert first / second == pytest.approx(second / third, rel=1e-4)


def test_the_relaxed_marginal_assigns_its_share_and_prefers_sure_rows():
    logits = (
        torch.eye(3)[[0] * 20 + [1] * 6 + [2] * 4] * torch.tensor([0.4, 0.02]).repeat(15)[:, None]
    )
    labeler = RelaxedLabeler(3, iterations=500)
    weights = labeler(logits).sum(dim=-1)
    assert float(weights.mean()) == pytest.approx(0.1 + 0.9 * np.exp(-5), abs=0.002)
    assert weights[0::2].min() > weights[1::2].max()
    labeler.progress.fill_(1)
    sizes = labeler(logits).sum(dim=0)
    assert float(sizes.sum()) == pytest.approx(30, abs=0.01)
    assert 11 < sizes[0] < 20


@pytest.mark.parametrize(
    ("rule", "labeler", "noise", "most_error"),
    [
        ("labeler=parametric", ParametricTailLabeler, 0.15, 0.3),
        ("labeler=relaxed", RelaxedLabeler, 0.15, 0.3),
        ("prior=kmeans", SinkhornPseudoLabeler, 0.01, 0.01),
    ],
)
def test_a_published_rule_is_one_override_and_finds_a_tail(rule, labeler, noise, most_error):
    """A uniform prior would be off by 0.36."""
    np.save("x.npy", blobs([180, 60, 20], noise)[0])
    data = ["data=features", "data.file=x.npy", "num_novel=3", "precision=float32"]
    found = train(plan_of(*data, "experiment=uno", "epochs=10", rule)).objective.labeler
    assert type(found) is labeler
    assert total_variation(found.prior.numpy(), np.array([180, 60, 20])) < most_error
