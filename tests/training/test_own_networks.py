"""A user's own backbone, a network of timm's, and weights that are given."""

from pathlib import Path

import pytest
import timm
import torch
from helpers import SHORT, plan_of, read_metrics, run_command, train
from safetensors.torch import save_file

from byop_lightning import Backbone, DiscoveryModule, InputError, SmallConvNet, TimmBackbone

TIMM = [*SHORT, "backbone=timm", "backbone.name=test_resnet", "pretrain_epochs=1", "epochs=1"]


class Flat(Backbone):
    feature_dim = 64

    def forward(self, images):
        return images.flatten(1)


class FromFile(Backbone):
    feature_dim = 16

    def __init__(self, mean, std, is_parameter):
        super().__init__(mean, std)
        weight = torch.load("w.pt")
        self.weight = torch.nn.Parameter(weight) if is_parameter else weight
        self.layer = torch.nn.Linear(16, 16)

    def forward(self, images):
        return self.layer(images.flatten(1) @ self.weight)


def test_an_own_backbone_gets_standardised_input_just_once():
    class Standardizing(Flat):
        def forward(self, images):
            return self.standardize(images).flatten(1)

    class Raw(Standardizing):
        takes_raw_input = True

    images = torch.rand(3, 1, 8, 8)
    for kind in (Flat, Standardizing, Raw):
        torch.testing.assert_close(kind([0.5], [0.25])(images), (images.flatten(1) - 0.5) / 0.25)


@pytest.mark.parametrize("is_parameter", [True, False])
def test_a_cache_hit_changes_no_result(is_parameter, capsys):
    def weights_after(seed, cache):
        torch.save(torch.randn(64, 16, generator=torch.Generator().manual_seed(seed)), "w.pt")
        backbone = [f"backbone._target_={__name__}.FromFile", "~backbone.widths"]
        backbone.append(f"+backbone.is_parameter={is_parameter}")
        module = train(plan_of(*SHORT, *backbone, "epochs=1", f"cache_dir={cache}"))
        return module.objective.backbone.layer.weight

    weights_after(seed=0, cache="shared")
    assert torch.equal(weights_after(seed=1, cache="shared"), weights_after(seed=1, cache="fresh"))
    weights_after(seed=1, cache="shared")
    assert len(list(Path("shared/pretrained").glob("*.ckpt"))) == 2


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet", "inception_v3"])
def test_timms_networks_take_small_grey_images_and_smaller_views(name):
    backbone = TimmBackbone([0.5], [0.25], name, side=8)
    for side in (8, 6):
        assert backbone.eval()(torch.rand(1, 1, side, side)).shape == (1, backbone.feature_dim)
    assert 0 < len(backbone.early_parameters()) < len(list(backbone.parameters()))


def test_a_timm_network_trains_and_loads_from_its_checkpoint():
    assert run_command(*TIMM, "hydra.run.dir=run") == 0
    assert "aware/base" in read_metrics("run")
    backbone = DiscoveryModule.load_from_checkpoint("run/checkpoints/last.ckpt").objective.backbone
    assert not backbone.takes_raw_input


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("backbone.name=resnet-18", "Did you mean resnet18"),
        ("backbone.name=null", "needs backbone.name"),
        ("+backbone.pretrained=true", "from scratch"),
        ("+backbone.colour=1", "colour"),
    ],
)
def test_bad_timm_settings_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        plan_of(*TIMM, setting)


SAVERS = {
    "plain.pt": lambda state, path: torch.save(state, path),
    "legacy.pth": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "wrapped.pt": lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    "ddp.pt": lambda state, path: torch.save({f"module.{k}": v for k, v in state.items()}, path),
    "w.safetensors": lambda state, path: save_file(
        {key: value.contiguous() for key, value in state.items()}, path
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_backbones_state_dict_loads_however_it_was_saved(name):
    state = SmallConvNet([0.3], [0.1], side=8).state_dict()
    SAVERS[name](state, name)
    plan = plan_of(*SHORT, f"pretrained={name}")
    assert plan.schedule == ["discovery"]
    torch.testing.assert_close(plan.backbone(plan.weights).state_dict(), state)


def test_timms_own_weights_load_and_the_classifier_is_named(capsys):
    network = timm.create_model("test_resnet", in_chans=1)
    torch.save(network.state_dict(), "w.pt")
    assert run_command(*TIMM, "pretrained=w.pt", "lr=1e-6", "hydra.run.dir=run") == 0
    assert "no place for these in" in (warning := capsys.readouterr().err)
    assert "fc.weight, fc.bias" in warning
    backbone = DiscoveryModule.load_from_checkpoint("run/checkpoints/last.ckpt").objective.backbone
    torch.testing.assert_close(
        backbone.model.conv1[0].weight, network.conv1[0].weight, atol=1e-2, rtol=0
    )
    assert backbone.std.item() != 1


def test_weights_that_do_not_fit_are_named_and_objects_are_never_loaded():
    state = SmallConvNet([0.3], [0.1], side=8, widths=[8, 32, 64]).state_dict()
    torch.save(state, "narrow.pt")
    message = r"Missing: stages\.3\.0\.weight.*stages\.0\.0\.weight has shape \[8, 1, 3, 3\]"
    with pytest.raises(InputError, match=message):
        plan_of(*SHORT, "pretrained=narrow.pt")
    torch.save(torch.nn.Linear(2, 2), "whole.pt")
    Path("text.pt").write_text("weights")
    Path("text.safetensors").write_text("weights")
    for name in ("whole.pt", "text.pt", "text.safetensors"):
        with pytest.raises(InputError, match=f"{name} is damaged, or"):
            plan_of(*SHORT, f"pretrained={name}")
