"""A bad setting is named, and so is one that has no effect."""

from pathlib import Path

import pytest
from helpers import SHORT, folder_overrides, run_command, short

from byop_lightning.config.composing import compose
from byop_lightning.config.effects import effective_settings
from byop_lightning.config.overrides import jobs
from byop_lightning.runner.job import Job


@pytest.mark.parametrize(
    "settings",
    [
        "model.side=abc",
        "model.side=0",
        "model.side=1",
        "model.side=22.5",
        "model.side=null",
        "model.name=123",
        "model.name=null",
        "model.name=''",
        "model=3",
        "heads.num_heads=two",
        "heads.hidden_dim=0",
        "method.overclustering=x",
        "prior.warmup_epochs=x",
        "prior.queue_size=1.5",
        "labeler.epsilon=x",
        "loss.temperature=hot",
        "augment.padding=-1",
        "augment.jitter=[1]",
        "backbone.widths=[]",
        "data.known_in_pool=x",
        "experiment=rs rotation_epochs=x",
        "experiment=rs epochs=x",
        "recipe=frozen neighbor_views.neighbors=x",
    ],
)
def test_a_bad_value_gets_one_message_that_names_its_key(settings, capsys):
    assert run_command(*settings.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"Error: {settings.split()[-1].partition('=')[0]} ")
    assert not list(Path().iterdir())


def test_a_side_that_the_model_cannot_take_is_named(photos, tmp_path, capsys):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    layout = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    ViTModel(ViTConfig(**layout, image_size=32)).save_pretrained("vit")
    ViTImageProcessor().save_pretrained("vit")
    assert run_command(*folder_overrides(photos), "model.name=vit", "model.side=16") == 2
    assert "Set model.side" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["batch_size", "seed"])
def test_a_data_modules_own_batching_is_not_swallowed(key, capsys):
    assert run_command(f"+data.{key}=4") == 2
    assert f"A run takes {key}=" in capsys.readouterr().err


def test_comex_takes_three_views():
    assert run_command(*short("comex"), "epochs=1", "stages.discovery.num_views=3") == 0


@pytest.mark.parametrize(
    ("used", "ignored"),
    [
        ("experiment=rs epochs=3 lr=0.1", "loss=dynamic labeler=relaxed heads.num_heads=2"),
        ("experiment=uno loss=dynamic heads.num_heads=2 ir=5", "mu=0.9 model.side=32"),
        ("experiment=comex_byop mu=0.9 batch_size=8", "neighbor_views.dropout=0.2 +colour=red"),
        ("data=folder model.side=32 export=links", "ir=5 augment.padding=1 data.side=8"),
        ("backbone=pretrained model.name=a/b logger=wandb", "hydra/launcher=joblib"),
        ("experiment=rs", "standalone=true stages.discovery.optimization.warmup_epochs=1"),
        ("data=class_features", "+data.channels=1 +stages.discovery.optimization.decay=0.5"),
        ("experiment=rs recipe=frozen", "rotation_epochs=3"),
        ("pretrained=run stages.discovery.epochs=2", "pretrain_epochs=3 epochs=4"),
    ],
)
def test_settings_without_effect_are_found(used, ignored):
    keys = [each.lstrip("+").partition("=")[0] for each in ignored.split()]
    assert Job.of([*used.split(), *ignored.split()]).ignored == keys


def test_a_run_names_a_setting_without_effect(capsys):
    assert run_command(*SHORT, "epochs=1", "experiment=uno", "mu=0.5") == 0
    assert "Warning: mu has no effect on this run." in capsys.readouterr().err


def test_jobs_are_equal_if_they_differ_only_in_what_is_not_read():
    grid = jobs(["experiment=uno,uno_byop", "ir=10,100", "mu=0.9,0.99"])
    assert len({str(effective_settings(compose(each))) for each in grid}) == 6
    swapped_in = compose(["experiment=uno", "prior=estimated", "loss=dynamic"])
    assert effective_settings(swapped_in) == effective_settings(compose([]))


def test_values_are_applied_as_hydra_applies_them():
    settings = ["experiment=rs", "data=cifar10", "epochs=7", "lr=1e-2", "data.head_size=null"]
    settings += ["augment.flip=false", "stages.discovery.epochs=3", "num_novel=auto"]
    # A quoted value takes the whole command through Hydra.
    assert compose(settings) == compose([*settings, "precision='auto'"])
