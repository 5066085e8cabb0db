"""The classifier that runs without this package."""

import contextlib
import io
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from framed import KINDS, framed, write_framed
from helpers import run_command
from PIL import Image

from byop_lightning import Project, export
from byop_lightning.project.export import dataset as exporting


def classify(folder, images, monkeypatch):
    """Run the README's program, and return each image's class and confidence."""
    program = re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)[1]
    imported = set(re.findall(r"^(?:import|from) (\w+)", program, re.MULTILINE))
    assert imported == {"sys", "pathlib", "numpy", "onnxruntime", "PIL"}
    Path(folder, "classify.py").write_text(program)
    monkeypatch.setattr(sys, "argv", ["classify.py", str(images.absolute())])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(f"{folder}/classify.py")
    lines = (line.split("\t") for line in printed.getvalue().splitlines())
    return {path: (name, float(confidence)) for path, name, confidence in lines}


def awkward_images():
    """Write images of other sizes and kinds than the run's."""
    folder = write_framed(Path("new"), dict.fromkeys(KINDS, 4), seed=7)
    random = np.random.default_rng(8)
    turned = Image.Exif()
    turned[274] = 6
    Image.fromarray(framed("red", random)).resize((700, 500)).save(folder / "a.jpg", exif=turned)
    clear = Image.fromarray(framed("blue", random)).convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 32, 8))
    clear.save(folder / "clear.png")
    return folder


@pytest.mark.parametrize(
    "overrides",
    [
        "model.features=center_4 model.merging=strong",
        "model.features=pooled experiment=uno num_novel=2",
        "recipe=quick experiment=uno num_novel=2 data.side=16",
        "recipe=laptop experiment=uno num_novel=2 data.side=16 "
        "stages.discovery.batching.min_steps=1",
    ],
    ids=["classifier", "heads", "backbone", "whitened"],
)
def test_the_exported_model_gives_what_predict_does(overrides, deep_model, monkeypatch):
    write_framed(Path("known"), {"red": 12, "green": 12})
    write_framed(Path("pool"), dict.fromkeys(KINDS, 12), seed=1)
    data = ["data=folder", "data.labeled=known", "data.unlabeled=pool", "hydra.run.dir=run"]
    data.append("precision=float32")
    settings = overrides.split() + ["pretrain_epochs=4", "epochs=8", "batch_size=16"] * (
        "uno" in overrides
    )
    settings += [f"model.name={deep_model}"] * ("recipe" not in overrides)
    assert run_command(*data, *settings) == 0
    project = Project.open("run")
    project.name("cluster_000", "größer, {{ x }}")
    if "pooled" not in overrides:
        project.answer({image: Path(image).parent.name for image in project.suggest(8)})

    assert export.main(["run=run", "format=model", "out=model"]) == 0
    assert {x.name for x in Path("model").iterdir()} == {"model.onnx", "classes.txt", "README.md"}
    assert str(deep_model.parent) not in Path("model/README.md").read_text()
    session = onnxruntime.InferenceSession("model/model.onnx")
    (given,) = session.get_inputs()
    side = 16 if "recipe" in overrides else 32
    assert (given.type, given.shape[1:]) == ("tensor(uint8)", [side, side, 3])
    output = session.run(None, {given.name: np.zeros((5, side, side, 3), np.uint8)})[0]
    assert output.shape == (5, len(Path("model/classes.txt").read_text().splitlines()))

    images = awkward_images()
    theirs = classify("model", images, monkeypatch)
    ours = [each for each in project.predict(images) if not each.fits_nothing]
    assert len({each.name for each in ours}) > 1
    names = [each.name or f"cluster_{each.cluster:03d}" for each in ours]
    assert [theirs[each.id][0] for each in ours] == names
    confidence = [each.confidence for each in ours]
    assert [theirs[each.id][1] for each in ours] == pytest.approx(confidence, abs=0.01)


def test_a_run_on_features_has_no_model_to_export(squares, capsys):
    assert export.main(["run=run", "format=model", "out=model"]) == 2
    assert "was given features" in capsys.readouterr().err
    assert not Path("model").exists()


def test_without_the_exporter_the_error_names_the_extra(monkeypatch, capsys):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    assert export.main(["run=run", "format=model", "out=model"]) == 2
    assert '".[onnx]"' in capsys.readouterr().err
