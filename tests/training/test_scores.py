import itertools

import numpy as np
import pytest
import torch
from helpers import SHORT, plan_of, train
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from byop_lightning import DiscoveryModule, Prediction
from byop_lightning.metrics import accuracies, matched_hits, total_variation
from byop_lightning.training.evaluation import Evaluation, best_strength
from byop_lightning.training.metrics import TestProtocols, pool_scores


def scores_of(columns, classes):
    """Two base and two novel classes. Each head predicts its list of `columns`."""
    joint = torch.eye(4)[torch.tensor(columns)]
    protocols = TestProtocols(len(columns), 2, np.array([9, 3]), np.array([9, 3]))
    protocols.update(Prediction(joint[-1, :, :2], joint[..., 2:], joint), torch.tensor(classes))
    return protocols.compute(best_head=len(columns) - 1)


def test_only_the_strict_score_refuses_a_base_column_for_a_novel_class():
    scores = scores_of([[0, 1, 0, 0, 3, 3]], [0, 1, 2, 2, 3, 3])
    assert (scores["agnostic/novel"], scores["agnostic/novel_strict"]) == (1, 0.5)
    assert scores["agnostic/all_strict"] == pytest.approx(4 / 6)


def test_novel_scores_are_a_mean_over_heads_and_base_ones_the_best_heads():
    scores = scores_of([[2, 2, 2, 2, 2, 2], [0, 3, 3, 3, 2, 2]], [0, 1, 2, 2, 3, 3])
    assert (scores["agnostic/novel"], scores["agnostic/base"]) == (0.75, 0.5)
    assert scores["agnostic/all"] == pytest.approx((2 * 0.5 + 4 * 0.75) / 6)


def test_one_cluster_scores_its_floor_and_the_macro_score_shows_it():
    truth = np.repeat([0, 1], [9, 1])
    scores = pool_scores(np.array([[[9, 0], [1, 0]]]), np.zeros(10, int), truth, num_base=0)
    assert scores["traditional/novel"] == scores["traditional/one_cluster"] == 0.9
    assert scores["traditional/novel_macro"] == scores["traditional/novel_final_macro"] == 0.5


@given(arrays(int, (4, 4), elements=st.integers(0, 3)).filter(lambda each: each.sum(1).all()))
def test_scores_are_the_same_under_any_numbering_and_ties_go_to_the_class_average(confusion):
    sizes = confusion.sum(axis=1)
    orders = list(itertools.permutations(range(4)))
    first, *others = (accuracies(matched_hits(confusion[:, each]), sizes, sizes) for each in orders)
    assert all(each == first for each in others)
    matchings = [confusion[range(4), each] for each in orders]
    hits, average = max((each.sum(), (each / sizes).mean()) for each in matchings)
    assert (first[""], first["_macro"]) == pytest.approx((hits / sizes.sum(), average))


def test_total_variation_ignores_numbering_and_length():
    assert total_variation(np.array([1, 3]), np.array([6, 2])) == 0
    assert total_variation(np.array([1, 1]), np.array([2, 1, 1])) == 0.25


def test_adjustment_gives_each_head_the_prior_by_its_own_ranks():
    plan = plan_of(*SHORT, "heads.num_heads=2", "num_novel=2")
    method = plan.module("discovery").objective
    method.labeler.prior.copy_(torch.tensor([0.2, 0.8]))
    base_prior = torch.tensor([0.6, 0.1, 0.1, 0.1, 0.1])
    evaluation = Evaluation(method, plan.data, 0, base_prior, open_pool=False)
    evaluation.usage.update(
        torch.eye(2)[torch.tensor([[0, 0, 1], [1, 1, 0]])], torch.zeros(3).long()
    )
    adjusted = evaluation._adjust(Prediction(torch.zeros(1, 5), torch.zeros(2, 1, 2), None))
    torch.testing.assert_close(adjusted.novel[:, 0], -torch.tensor([[0.8, 0.2], [0.2, 0.8]]).log())
    torch.testing.assert_close(adjusted.base[0], -base_prior.log())


def test_adjustment_takes_base_sizes_from_the_labels_and_a_floor_for_lost_clusters():
    plan = plan_of(*SHORT, "epochs=1")
    module = train(plan)
    module.objective.labeler.prior.copy_(torch.tensor([0.0, 1, 0, 0, 0]))
    module.trainer.validate(module, datamodule=plan.data, verbose=False)
    evaluation = Evaluation(module.objective, plan.data, 0, module.base_prior, open_pool=False)
    evaluation.usage.update(torch.eye(5)[[3]].expand(4, 1, 5), torch.zeros(1).long())
    shifts = evaluation._adjust(Prediction(torch.zeros(1, 5), torch.zeros(4, 1, 5), None))
    torch.testing.assert_close((-shifts.base[0]).exp(), torch.tensor([30, 16, 9, 5, 3]) / 63)
    # A batch holds 16 unlabelled images, so Sinkhorn saw a ratio of 16 / 5 at most.
    floored = torch.tensor([1, 1, 1, 3.2, 1]) / 7.2
    torch.testing.assert_close((-shifts.novel[0, 0]).exp(), floored)


@pytest.mark.parametrize("bias", [0, 0.25, 0.5, 1])
def test_the_strength_undoes_the_bias_that_the_logits_have(bias):
    prior = torch.tensor([0.99, 0.01])
    classes = torch.tensor([0] * 9 + [1] * 3)
    logits = 0.5 * torch.eye(2)[classes] + bias * prior.log()
    assert best_strength(logits, classes, prior) == bias


def test_a_network_that_fits_its_training_images_gets_the_papers_strength():
    classes = torch.tensor([0, 0, 0, 1])
    assert best_strength(20 * torch.eye(2)[classes], classes, torch.tensor([0.99, 0.01])) == 1


def test_adjustment_does_no_harm_to_a_classifier_without_bias(monkeypatch):
    plan = plan_of(*SHORT, "data.head_size=140", "data.test_size=30", "epochs=1")
    module = train(plan)
    # Nearest class mean in pixel space, which takes no notice of the class sizes.
    pixels = plan.data.inputs.flatten(1) / 255
    classes = torch.from_numpy(plan.data.labels)
    means = torch.stack([pixels[classes == each].mean(dim=0) for each in range(5)])
    forward = module.forward
    module.forward = lambda x: forward(x)._replace(base=-torch.cdist(x.flatten(1), means))

    def gain():
        scores = module.trainer.validate(module, datamodule=plan.data, verbose=False)[0]
        return scores["aware/base_adjusted"] - scores["aware/base"]

    assert gain() > -0.03
    monkeypatch.setattr("byop_lightning.training.evaluation.STRENGTHS", [1.0])
    assert gain() < -0.1


def test_each_validation_scores_each_image_once(monkeypatch):
    evaluations = []
    start = DiscoveryModule._start_evaluation

    def recording(module, batch):
        evaluations.append(start(module, batch))
        return evaluations[-1]

    monkeypatch.setattr(DiscoveryModule, "_start_evaluation", recording)
    plan = plan_of(*SHORT, "validate_every=2")
    train(plan)
    assert len(evaluations) > 1
    for evaluation in evaluations:
        assert evaluation.confusion.numpy().sum(axis=(1, 2)).tolist() == [len(plan.data.truth)] * 4
        assert evaluation.tests[""].joint.numpy().sum(axis=(1, 2)).tolist() == [100] * 4
