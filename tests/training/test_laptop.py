"""The parts of `recipe=laptop`: Muon, the whitened network, smaller views and recalibration."""

import copy

import numpy as np
import pytest
import torch
from helpers import LAPTOP, ONE_OF_EACH_KIND, SHORT, assert_same_weights, plan_of, short, train
from sklearn.datasets import load_sample_image
from torch import nn
from torch.nn import functional as F

import byop_lightning as byop
from byop_lightning.config.composing import compose
from byop_lightning.project.folder import RunFolder
from byop_lightning.training.checkpoints import Checkpointer
from byop_lightning.training.data.views import ImageViews
from byop_lightning.training.networks.backbones import PatchWhitening
from byop_lightning.training.optimization import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 5)])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e4])
def test_orthogonalizing_keeps_the_directions_and_evens_their_lengths(shape, size):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    lengths = size * torch.logspace(0, -1.5, min(shape))
    result = left.T @ orthogonalize(left * lengths @ right) @ right.T
    assert result.diagonal().min() > 0.6
    assert result.diagonal().max() < 1.25
    torch.testing.assert_close(result, result.diagonal().diag(), atol=0.01, rtol=0)


def test_a_zero_gradient_moves_no_matrix():
    weight = nn.Parameter(torch.ones(3, 4))
    weight.grad = torch.zeros(3, 4)
    Muon([{"params": [weight], "orthogonal": True}], lr=0.1).step()
    assert torch.equal(weight, torch.ones(3, 4))


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_an_orthogonal_step_goes_downhill_by_its_share_of_the_length(layout):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.randn(8, 4, 3, 3).contiguous(memory_format=layout))
    weight.grad = 100 * torch.randn_like(weight)
    before = weight.detach().clone()
    Muon([{"params": [weight], "orthogonal": True}], lr=0.01).step()
    change = weight.detach() - before
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    assert F.cosine_similarity(change.flatten(), -(left @ right).flatten(), dim=0) > 0.95
    assert float(change.norm() / before.norm()) == pytest.approx(0.01, rel=0.3)
    torch.testing.assert_close(weight.detach().norm(), before.norm())


@pytest.mark.parametrize("nesterov", [False, True])
def test_muon_is_sgd_in_its_other_groups(nesterov):
    ours = nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01, "nesterov": nesterov}
    optimizers = {
        ours: Muon([{"params": list(ours.parameters())}], **settings),
        theirs: torch.optim.SGD(theirs.parameters(), **settings),
    }
    for layer, optimizer in optimizers.items():
        for _ in range(3):
            optimizer.zero_grad()
            layer(torch.ones(3)).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_only_the_backbones_matrices_take_orthogonal_steps():
    method = byop.UNO(byop.WhitenedConvNet([0.5], [0.2]), 2, 2, hidden_dim=8)
    optimizer = byop.Optimization(optimizer="muon", matrix_lr=0.07).make_optimizer(method)
    groups = optimizer.param_groups
    (matrices,) = [group for group in groups if group["orthogonal"]]
    assert matrices["lr"] == 0.07
    assert [each.dim() for each in matrices["params"]] == [4] * 4
    assert sum(len(group["params"]) for group in groups) == len(list(method.parameters()))


def test_whitening_removes_most_correlation_from_a_photograph():
    image = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)[None] / 255
    image = F.avg_pool2d(image, 4)[..., :100, :100]

    def correlation(maps):
        return (torch.corrcoef(maps[0].flatten(1)) - torch.eye(12)).abs().mean()

    assert correlation(F.pixel_unshuffle(image, 2)) > 0.7
    assert correlation(PatchWhitening(channels=3)(image)) < 0.15


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("side", [2, 7, 28, 64])
def test_the_whitened_network_takes_any_size(channels, side):
    network = byop.WhitenedConvNet([0.5] * channels, [0.2] * channels)
    features = network(torch.rand(4, channels, side, side))
    assert features.shape == (4, network.feature_dim)
    assert features.isfinite().all()


@pytest.mark.parametrize(("side", "expected"), [(8, 6), (32, 24), (50, 38)])
def test_a_scaled_view_of_the_whole_image_is_that_image_shrunk(side, expected):
    images = torch.randint(256, (3, 3, side, side), dtype=torch.uint8)
    views = ImageViews(scale=0.75, min_area=None, flip=False, jitter_odds=0, grey_odds=0)
    noise = np.full((2, 3, views.noise_width), 0.5, np.float32)
    shrunk = F.interpolate(images / 255, size=expected, mode="bilinear")
    torch.testing.assert_close(views(images, np.arange(3), noise)[1], shrunk)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("stages.discovery.augment.scale=24", "augment.scale must be"),
        ("stages.discovery.optimization.matrix_lr=0", "matrix_lr must be above 0"),
        ("backbone.pooled=[4]", "from 0 to 3"),
    ],
)
def test_a_bad_setting_is_named_before_training(setting, message):
    with pytest.raises(byop.InputError, match=message):
        plan_of(*SHORT, *LAPTOP, setting)


@pytest.mark.parametrize("length", ["epochs=2", "trainer.max_steps=5"])
def test_recalibration_fits_the_statistics_to_the_images_and_changes_no_weight(length):
    settings = [*SHORT, *LAPTOP, length, "precision=float32"]
    plan = plan_of(*settings)
    fitted = train(plan)
    unfitted = train(plan_of(*settings, "stages.discovery.callbacks=null"))
    torch.testing.assert_close(
        dict(fitted.named_parameters()), dict(unfitted.named_parameters()), rtol=0, atol=0
    )

    def error_of(module):
        backbone = module.objective.backbone
        whitening = backbone.stages[0]
        maps = F.conv2d(backbone.standardize(plan.data.inputs / 255), whitening.filters, stride=2)
        return (whitening.norm.running_var / maps.var(dim=(0, 2, 3)) - 1).abs().max()

    assert error_of(fitted) < 0.1
    assert error_of(unfitted) > 0.3


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    settings = [*SHORT, *LAPTOP, "epochs=3", "checkpoint_seconds=0"]
    whole = train(plan_of(*settings))
    save = Checkpointer._save

    def save_and_stop(self, trainer):
        save(self, trainer)
        if self.record["stage"] == "discovery":
            raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "_save", save_and_stop)
        with pytest.raises(TimeoutError):
            train(plan_of(*settings), tmp_path)
    plan = plan_of(*settings, checkpoint=RunFolder(tmp_path).checkpoint)
    assert plan.record["epochs_done"] == 1
    assert_same_weights(whole, train(plan, tmp_path))


@pytest.mark.parametrize("experiment", ONE_OF_EACH_KIND)
def test_every_method_trains_with_the_recipe(experiment):
    module = train(plan_of(*short(experiment), *LAPTOP, "epochs=1", "validate_every=1"))
    assert isinstance(module.trainer.optimizers[0], Muon)
    assert module.outcome.is_whole


def test_the_four_methods_share_the_recipe_and_keep_the_papers_losses():
    def stages_of(experiment):
        stages = compose(["data=cifar10", "recipe=laptop", f"experiment={experiment}"])["stages"]
        objective = stages["discovery"].pop("objective")
        paper = compose(["data=cifar10", f"experiment={experiment}"])["method"]
        for key in ("labeler", "criterion", "queue_size", "num_heads"):
            assert objective.get(key) == paper.get(key)
        return stages

    assert (
        stages_of("uno") == stages_of("uno_byop") == stages_of("comex") == stages_of("comex_byop")
    )


@pytest.mark.parametrize(("name", "rates"), [("sgd", [0.2, 0.015]), ("adamw", [0.001, 0.001])])
def test_a_chosen_optimizer_replaces_the_recipes(name, rates):
    plan = plan_of(*SHORT, *LAPTOP, f"optimizer={name}")
    stages = [plan.module(stage).optimization for stage in plan.schedule]
    assert [(each.optimizer, each.lr) for each in stages] == [(name, rate) for rate in rates]
