"""The classifier that runs without this package."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from framed import KINDS, framed, write_framed
from helpers import ROOT, run_command
from PIL import Image

from byop_lightning import Project, export
from byop_lightning.embedding.int8.runtime import session_of
from byop_lightning.project.export import dataset as exporting

WITHOUT_US = (
    "import runpy, sys; sys.modules.update(byop_lightning=None, torch=None, scipy=None); "
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


def classify(folder, images):
    """Run the program where our package cannot be imported. Return each class and confidence."""
    command = [sys.executable, "-c", WITHOUT_US, f"{folder}/classify.py", images.absolute()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Skipped" in done.stderr
    lines = (line.split("\t") for line in done.stdout.splitlines())
    return {path: (name, float(confidence)) for path, name, confidence in lines}


def write_deep_png(path, pixels):
    """Pillow writes no colour in 16 bits."""

    def chunk(kind, content):
        checked = kind + content
        return struct.pack(">I", len(content)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    parts = [chunk(b"IHDR", header), chunk(b"IDAT", rows), chunk(b"IEND", b"")]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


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
    for kind in KINDS:
        write_deep_png(folder / f"12 bits {kind}.png", framed(kind, random).astype(int) * 16)
    # A tag that holds text where a fraction belongs, and a turn.
    entries = struct.pack(">HHHI4sHHI4sI", 2, 274, 3, 1, b"\0\6\0\0", 282, 2, 3, b"72\0\0", 0)
    odd_exif = b"Exif\0\0MM\0*\0\0\0\x08" + entries
    Image.fromarray(framed("green", random)).save(folder / "0 odd tag.jpg", exif=odd_exif)
    (folder / "0 broken.jpg").write_bytes((folder / "a.jpg").read_bytes()[:900])
    return folder


@pytest.mark.parametrize(
    "overrides",
    [
        "model.features=center_4 model.merging=strong",
        "model.features=center_4 model.merging=strong precision=int8",
        "model.features=pooled experiment=uno num_novel=2",
        "recipe=quick experiment=uno num_novel=2 data.side=16",
        "recipe=laptop experiment=uno num_novel=2 data.side=16 "
        "stages.discovery.batching.min_steps=1",
    ],
    ids=["classifier", "int8", "heads", "backbone", "whitened"],
)
def test_the_exported_model_gives_what_predict_does(overrides, deep_model):
    write_framed(Path("known"), {"red": 12, "green": 12})
    write_framed(Path("pool"), dict.fromkeys(KINDS, 12), seed=1)
    data = ["data=folder", "data.labeled=known", "data.unlabeled=pool", "hydra.run.dir=run"]
    data += [] if "precision" in overrides else ["precision=float32"]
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
    for file in filter(Path.is_file, Path("model").rglob("*")):
        content = file.read_bytes()
        assert not any(os.fsencode(x) in content for x in (deep_model.parent, sys.prefix, ROOT))
    session = session_of(Path("model/model.onnx"))
    (given,) = session.get_inputs()
    side = 16 if "recipe" in overrides else 32
    assert (given.type, given.shape[1:]) == ("tensor(uint8)", [side, side, 3])
    output = session.run(None, {given.name: np.zeros((5, side, side, 3), np.uint8)})[0]
    assert output.shape == (5, len(Path("model/classes.txt").read_text().splitlines()))

    images = awkward_images()
    theirs = classify("model", images)
    ours = [each for each in project.predict(images) if not each.fits_nothing]
    assert len({each.name for each in ours}) > 1
    assert set(theirs) == {each.id for each in project.predict(images)}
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
