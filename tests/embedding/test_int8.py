"""DINOv2's pass in 8 bits."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from framed import KINDS, write_framed
from helpers import run_command
from PIL import Image

from byop_lightning import InputError, PretrainedBackbone, Project, embed
from byop_lightning.embedding import trials
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import MERGINGS, Extraction
from byop_lightning.embedding.extractor import SIZE_POWER, merge_tokens
from byop_lightning.embedding.int8 import rotation, runtime
from byop_lightning.embedding.int8.graph import Graph, model_of
from byop_lightning.embedding.int8.merging import merged
from byop_lightning.project.project import workspace_of


def save_model(kind="Dinov2", outlier=1.0, **layout):
    """Save a model whose norms and scales are not the identity. One channel may be an outlier."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 6, "num_attention_heads": 2, "mlp_ratio": 2}
    sizes |= {"patch_size": 4, "image_size": 40, "initializer_range": 0.08}
    model = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(**sizes, **layout)
    )
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.2 * torch.randn_like(parameter)
        model.encoder.layer[0].mlp.get_submodule("down_proj" if layout else "fc2").weight[3] *= (
            outlier
        )
    model.save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": 34, "width": 34}).save_pretrained("model")
    return "model"


@pytest.fixture
def pictures():
    shapes = np.random.default_rng(0).integers(0, 256, (24, 5, 5, 3), np.uint8)
    return [np.asarray(Image.fromarray(each).resize((34, 34))) for each in shapes]


def changes(model, pictures, merging="none"):
    """Return the share of each output's variance that 8 bits change."""
    encoder = FeatureEncoder(PretrainedBackbone(model), precision="float32", accelerator="cpu")
    exact, rounded = (
        encoder.extracting(Extraction(merging=merging, is_int8=is_int8)).candidates(pictures)[0]
        for is_int8 in (False, True)
    )
    return [np.square(rounded[x] - exact[x]).mean() / exact[x].var(axis=0).mean() for x in exact]


@pytest.mark.parametrize(
    "model", [{}, {"use_swiglu_ffn": True}, {"kind": "Dinov2WithRegisters"}], ids=str
)
def test_every_output_is_that_of_the_float_pass(model, pictures):
    assert 0 < max(changes(save_model(**model), pictures)) < 0.02


@pytest.mark.parametrize("merging", MERGINGS[1:])
def test_every_output_of_a_merging_pass_is_that_of_the_float_pass(merging, pictures):
    assert max(changes(save_model(), pictures, merging)) < 0.02


def test_the_graph_merges_as_the_float_pass_does():
    torch.manual_seed(0)
    tokens = torch.randn(41, 16)
    regions = torch.randint(1, 4, (40, 2)).float()
    shares = torch.randn(3, 41, 41).softmax(dim=2)
    paid = torch.nn.functional.normalize(shares[:, 0, 1:], p=1).mean(dim=0)
    (patches,), (sizes,) = merge_tokens(tokens[None, 1:], regions[None], paid[None], count=12)
    wanted = [
        tokens[0],
        patches.flatten(),
        sizes.flatten(),
        torch.zeros(1),
        SIZE_POWER * sizes[:, 0].log(),
    ]
    wanted = torch.cat(wanted).numpy()

    add = Graph()
    parts = merged(add, *(add.constant(x.numpy()) for x in (tokens, regions, shares)), count=12)
    joined = add("Concat", *(add("Reshape", part, [-1]) for part in parts), axis=0)
    model = model_of(add.finish("unused", [1], joined, len(wanted)))
    (found,) = runtime.session_of(model.SerializeToString()).run(None, {"unused": np.uint8([0])})
    assert found == pytest.approx(wanted, abs=1e-4)


def test_the_rotation_is_what_spares_a_model_with_an_outlier(pictures, monkeypatch, tmp_path):
    model = save_model(outlier=30)
    rotated = max(changes(model, pictures))
    monkeypatch.setenv("BYOP_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(rotation, "_rotation_about_mean", torch.eye)
    assert max(changes(model, pictures)) > 5 * rotated


def test_a_feature_depends_on_its_image_alone(pictures, monkeypatch):
    settings = {"model": save_model(), "precision": "int8", "merging": "strong"}
    together = embed(pictures, **settings, cache_dir="first")
    assert np.array_equal(embed(pictures[:0:-3], **settings, cache_dir="second"), together[:0:-3])
    # A processor without VNNI takes unsigned weights, and must get the same.
    monkeypatch.setattr(runtime, "saturates", lambda: True)
    assert np.array_equal(embed(pictures, **settings, cache_dir="third"), together)


def test_a_damaged_file_of_prepared_weights_is_made_again(pictures):
    settings = {"model": save_model(), "precision": "int8", "cache_dir": "cache"}
    first = embed(pictures, **settings)
    (file,) = Path("cache/models").glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:999])
    next(Path("cache/features").glob("*.sqlite")).unlink()
    assert np.array_equal(embed(pictures, **settings), first)


def test_the_runtime_reports_nothing_to_its_makers(tmp_path):
    code = "from byop_lightning.embedding.int8.runtime import saturates; saturates()"
    names = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ORT", "XDG", "CI"))
    }
    subprocess.run([sys.executable, "-c", code], env=names | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("Microsoft"))


def test_other_models_and_training_keep_their_float_pass(pictures, capsys):
    config = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(config).save_pretrained("vit")
    transformers.ViTImageProcessor().save_pretrained("vit")
    with pytest.raises(InputError, match="Only DINOv2 has a pass in 8 bits"):
        embed(pictures, model="vit", precision="int8")
    assert run_command("data=digits", "precision=int8", "hydra.run.dir=run") == 2
    assert "this run trains its backbone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "speedup", "max_change", "is_int8"),
    [
        ([], 2, 1, True),
        ([], 1, 1, False),
        ([], 2, 0, False),
        (["model.features=pooled"], 2, 1, False),
        (["precision=float32"], 2, 1, False),
        (["precision=int8", "model.features=pooled"], 1, 0, True),
    ],
)
def test_a_trial_chooses_and_the_project_keeps_its_pass(
    overrides, speedup, max_change, is_int8, deep_model, monkeypatch
):
    monkeypatch.setattr(trials, "MIN_INT8_IMAGES", 20)
    monkeypatch.setattr(trials, "MIN_GRID", 8)
    monkeypatch.setattr(trials, "MAX_INT8_CHANGE", max_change)
    monkeypatch.setattr(
        FeatureEncoder, "seconds_per_image", lambda self: 1 if self.extraction.is_int8 else speedup
    )
    write_framed(Path("pool"), dict.fromkeys(KINDS, 8))
    settings = ["data=folder", "data.unlabeled=pool", f"model.name={deep_model}", "cache_dir=cache"]
    assert run_command(*settings, *overrides, "hydra.run.dir=run") == 0

    monkeypatch.setattr(trials, "quickest_pass", None)
    later = sorted(write_framed(Path("later"), {"red": 2}, seed=1).rglob("*.png"))
    project = Project.open("run")
    project.add(later)
    workspace = workspace_of(project)
    encoder = workspace.embedder().encoder
    assert encoder.extraction.is_int8 == is_int8
    own, other = (
        encoder.extracting(replace(encoder.extraction, is_int8=each))(later).inputs
        for each in (is_int8, not is_int8)
    )
    stored = torch.tensor(workspace.features[-2:])
    errors = [(torch.nn.functional.normalize(x) - stored).norm() for x in (own, other)]
    assert errors[0] < errors[1]
