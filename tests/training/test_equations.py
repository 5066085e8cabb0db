"""The paper's equations as it prints them, against plain arithmetic."""

import numpy as np
import pytest
import torch
from helpers import SHORT, plan_of, train

from byop_lightning import SinkhornPseudoLabeler
from byop_lightning.training.metrics import TestProtocols


def plain_sinkhorn(logits, prior):
    plan = (logits.double() / 0.05).exp()
    for _ in range(3):
        plan = plan / plan.sum(dim=0) * prior
        plan = plan / plan.sum(dim=1, keepdim=True)
    return plan.float()


@pytest.mark.parametrize("prior", [[0.001, 0.899, 0.1], [0.0, 0.3, 0.7]])
def test_the_exact_marginal_is_the_prior_column_by_column(prior):
    torch.manual_seed(0)
    logits = 0.2 * torch.rand(12, 3) + torch.tensor([0.3, 0, 0])
    labeler = SinkhornPseudoLabeler(3, marginal="exact")
    labeler.prior[:] = torch.tensor(prior)
    expected = plain_sinkhorn(logits, labeler.prior.double().clamp_min(1e-100))
    torch.testing.assert_close(labeler(logits), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("marginal", ["exact", "floored"])
def test_the_exact_adjustment_subtracts_the_estimated_priors(marginal, monkeypatch):
    seen = []
    update = TestProtocols.update
    monkeypatch.setattr(TestProtocols, "update", lambda x, *y: seen.append(y[0]) or update(x, *y))
    settings = ["prior.warmup_epochs=0", "prior.queue_size=40", "mu=0.8", "logit_adjustment=exact"]
    plan = plan_of(*SHORT, *settings, f"labeler.marginal={marginal}")
    estimator = plan.prior()
    plan.prior = lambda: estimator
    train(plan)
    plain, adjusted = seen
    # Predictions are q / tau, so q - tau log p shows as minus log p.
    shifts = (plain.joint - adjusted.joint)[:, 0].exp()
    torch.testing.assert_close(shifts[0, :5], estimator.base_prior, atol=1e-4, rtol=0)
    if marginal == "exact":
        torch.testing.assert_close(shifts[:, 5:], estimator.prior.expand(4, -1), atol=1e-4, rtol=0)
    else:  # Each head has its own order of the columns.
        assert float(shifts[:, 5:].max()) == pytest.approx(float(estimator.prior.max()), abs=1e-4)
    assert not np.allclose(estimator.base_prior, plan.data.base_sizes / 63)
