import base64
import csv
import io
import os
import re
import shutil
import subprocess
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COLORS,
    contents,
    folder_overrides,
    paint_photos,
    plan_of,
    read_metrics,
    read_rows,
    run_command,
)
from PIL import Image

from byop_lightning import FolderDataModule, InputError, discover, predict, predict_images
from byop_lightning.embedding import encoders

pytestmark = pytest.mark.xdist_group("own")
BRIEF = ["num_novel=3", "epochs=8", "pretrain_epochs=1"]


def clusters(rows):
    return [int(row["cluster"]) for row in rows]


@pytest.fixture(scope="module")
def own_run(tmp_path_factory, tiny_model):
    home = tmp_path_factory.mktemp("own")
    photos = paint_photos(home / "Photos [2024] été")
    (photos / "unlabeled" / "<img src=x> damaged.jpg").write_bytes(b"")
    before = contents(photos)
    arguments = [*folder_overrides(photos), *tiny_model, *BRIEF, "export=links"]
    assert run_command(*arguments, f"hydra.run.dir={home / 'run'}") == 0
    assert contents(photos) == before
    return home / "run", photos


def test_a_folder_needs_no_truth(own_run):
    run, _ = own_run
    rows = read_rows(run / "assignments.csv")
    pairs = {(Path(row["id"]).parent.name, row["cluster"]) for row in rows}
    assert pairs == {("blue", "0"), ("yellow", "1"), ("dark", "2")}
    assert read_metrics(run).keys() == {"label_free/score"}
    assert list(read_rows(run / "prior.csv")[0]) == ["cluster", "estimated"]
    for row in rows:
        folder = run / "clusters" / f"cluster_00{row['cluster']}"
        assert Path(row["id"]) in {link.readlink() for link in folder.iterdir()}


def test_the_report_in_chromium(own_run, tmp_path):
    browser = shutil.which("chromium")
    if not browser:
        assert not os.environ.get("BYOP_REQUIRE_ALL"), "chromium is missing"
        pytest.skip("needs chromium on PATH")
    shutil.copy(own_run[0] / "report.html", "report.html")
    # The page itself allows no script, so a frame around it does the looking.
    Path("frame.html").write_text("""<iframe src="report.html" width="1100" onload="
      const page = this.contentDocument, all = (query) => [...page.querySelectorAll(query)];
      document.body.textContent = ['',
        all('img').length, all('img').filter((each) => each.naturalWidth > 0).length,
        all('.size').map((each) => each.textContent), all('#skipped td')[1].textContent,
        all('.known').every((each) => /^(=red <b>|V.gel .)$/.test(each.textContent)),
        page.documentElement.scrollWidth <= 1100, ''].join('|')"></iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/b"]
    page = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    seen = page.stdout.split("|")[1:-1]
    assert int(seen[0]) == int(seen[1]) >= 36
    assert seen[2:] == ["30 images,16 images,12 images", "the file is empty", "true", "true"]


@pytest.mark.parametrize(
    "recipe",
    [["recipe=frozen"], ["recipe=quick", "data.side=16"], ["recipe=quick", "backbone=pretrained"]],
)
def test_predict_repeats_the_run_from_its_folder_alone(
    recipe, photos, tiny_model, tmp_path, monkeypatch
):
    model = shutil.copytree(tiny_model[0].partition("=")[2], tmp_path / "model")
    arguments = [*folder_overrides(photos), *BRIEF, *recipe, f"model.name={model}", tiny_model[1]]
    assert run_command(*arguments, "hydra.run.dir=old") == 0
    (photos / "unlabeled").rename("moved")
    Path("old").rename("run")
    shutil.rmtree(photos)
    model.rename("elsewhere")
    # A frozen model's weights are not copied into the run, and a trained one's are.
    options = {"model": "elsewhere"} if "recipe=frozen" in recipe else {}
    moved_model = [f"model.name={folder}" for folder in options.values()]
    monkeypatch.setenv("BYOP_CACHE", str(tmp_path / "cold"))

    assert predict.main(["run=run", "images=moved", "out=new/out.csv", *moved_model]) == 0
    rows = read_rows("new/out.csv")
    trained = read_rows("run/assignments.csv")
    assert [list(row.values())[1:6] for row in rows] == [list(r.values())[1:6] for r in trained]
    order = np.random.default_rng(0).permutation(len(rows))[:7]
    for chosen in (order, order[:1]):
        found = predict_images("run", [rows[place]["id"] for place in chosen], **options)
        for image, place in zip(found, chosen, strict=True):
            cluster = rows[place]["cluster"]
            assert image.cluster == (int(cluster) if cluster else None)
            assert image.confidence == float(rows[place]["confidence"])
    assert predict.main(["run=run", "images=moved", "out=new/out.csv"]) == 2


def test_a_known_class_stays_text_in_a_spreadsheet(own_run):
    run, photos = own_run
    images = photos / "labeled" / "=red <b>"
    assert predict.main([f"run={run}", f"images={images}", "out=o.csv", "open_pool=true"]) == 0
    assert {(row["cluster"], row["known_class"]) for row in read_rows("o.csv")} == {
        ("", "'=red <b>")
    }


def test_arrays_without_any_labels(tiny_model):
    shades = np.repeat([20, 120, 230], [20, 12, 8])
    images = (shades[:, None, None] + np.random.default_rng(0).integers(0, 9, (40, 16, 16))).astype(
        "u1"
    )
    run = discover(images, truth=shades, overrides=[*tiny_model, *BRIEF, "export=copies"])
    assert read_metrics(run)["traditional/novel_final"] > 0.9
    assert [each.cluster for each in predict_images(run, images)] == clusters(
        read_rows(run / "assignments.csv")
    )
    assert np.array_equal(Image.open(next(run.glob("clusters/*/7.png"))), images[7])


def test_a_model_that_cannot_be_loaded_is_named(photos, capsys):
    assert run_command(*folder_overrides(photos), "num_novel=3", f"model.name={photos}") == 2
    assert f"Cannot load the model {photos}" in capsys.readouterr().err


def make_a_mess(root):
    """Save each image in another form under an awkward name, and add clutter and damage."""
    turned = Image.Exif()
    turned[0x0112] = 8
    writers = {
        "{}_été.JPEG": lambda image, path: image.rotate(-90, expand=True).save(
            path, exif=turned, quality=100, subsampling=0
        ),
        '{}_a;"b", c.tiff': lambda image, path: image.convert("CMYK").save(path),
        "{}_=1.2.webp": lambda image, path: image.convert("RGBA").save(path, lossless=True),
        "{}_no suffix": lambda image, path: image.save(path, "BMP"),
    }
    rows = []
    for path, (name, write) in zip(sorted(root.rglob("*.png")), cycle(writers.items())):
        write(Image.open(path), saved := path.with_name(name.format(path.stem)))
        path.rename(path.with_name(f"._{path.name}"))
        label = path.parent.name if path.parents[1].name == "labeled" else ""
        rows.append([label, str(saved.relative_to(root)).replace("/", "\\")])
    (root / "unlabeled/Thumbs.db").write_bytes(b"\xd0\xcf")
    for name, content in [("empty.jpg", b""), ("page.png", b"<html>")]:
        (root / "unlabeled" / name).write_bytes(content)
        rows.append(["", f"unlabeled/{name}"])
    with (root / "labels.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Label", "Path"], *rows[::-1], ["", ""]])


def test_a_messy_folder_and_table_give_the_inputs_of_their_clean_twin(photos, tmp_path):
    def read(*overrides):
        data = plan_of(*overrides, "recipe=quick", "num_novel=3", "data.side=16").data
        paths = map(Path, data.labeled.ids + data.unlabeled.ids)
        names = [f"{path.parent.name}/{path.stem.partition('_')[0]}" for path in paths]
        order = np.argsort(names)
        return data, data.inputs[order].float(), data.labels[order]

    _, clean_pixels, clean_labels = read(*folder_overrides(photos))
    messy = shutil.copytree(photos, tmp_path / "messy")
    make_a_mess(messy)
    for overrides in (["data=table", f"data.file={messy}/labels.csv"], folder_overrides(messy)):
        data, pixels, labels = read(*overrides)
        assert (pixels - clean_pixels).abs().mean(dim=(1, 2, 3)).max() < 2
        assert np.array_equal(labels, clean_labels)
        assert sorted(Path(name).name for name in data.skipped) == ["empty.jpg", "page.png"]


def test_a_dry_run_tells_and_writes_nothing(photos, tiny_model, capsys, monkeypatch):
    (photos / "unlabeled/broken.png").write_bytes(b"")
    (photos / "unlabeled/notes.txt").write_text("May")
    decoded = []
    decode = encoders.decode
    monkeypatch.setattr(
        encoders, "decode", lambda *x, **options: decoded.append(x) or decode(*x, **options)
    )
    arguments = [*folder_overrides(photos), *tiny_model, "dry_run=true", "cache_dir=cache"]
    assert run_command(*arguments) == 0
    told = " ".join("".join(capsys.readouterr()).split())
    for part in ("=red <b> 8 Vögel 鳥 6", "59 unlabelled", "notes.txt", "broken.png: the file is"):
        assert part in told
    assert re.search(r"About 0% .* \d+ seconds for embedding", told)
    assert 0 < len(decoded) <= 4
    assert run_command("-m", *arguments, "recipe=quick", "seed=0,1") == 0
    assert "".join(capsys.readouterr()).count("for training") == 2
    assert list(Path().iterdir()) == [Path(photos.name)]


def test_an_image_replaced_by_one_of_its_size_stops_a_resume(photos, tiny_model, capsys):
    Image.new("RGB", (9, 9), "blue").save(photos / "unlabeled/a.bmp")
    settings = [*tiny_model, *BRIEF, "experiment=uno", "hydra.run.dir=run"]
    assert run_command(*folder_overrides(photos), *settings) == 0
    Path("run/metrics.json").unlink()
    Image.new("RGB", (9, 9), "red").save(photos / "unlabeled/a.bmp")
    assert run_command("resume=run") == 2
    assert "have changed" in capsys.readouterr().err


def test_a_name_that_is_not_utf8_is_named(photos, tiny_model, capsys):
    (photos / "unlabeled/blue/0.png").rename(photos / os.fsdecode(b"unlabeled/caf\xe9.png"))
    (photos / "labeled/Vögel 鳥").rename(photos / os.fsdecode(b"labeled/V\xf6gel"))
    arguments = [*folder_overrides(photos), *tiny_model, *BRIEF]
    assert run_command(*arguments, "export=copies", "hydra.run.dir=run") == 0
    assert re.search(r"7 file names are not UTF-8, such as .*\\udc", capsys.readouterr().err)
    assert run_command(*arguments[:-3], "previous=run") == 0


def test_exported_names_survive_the_round_trip(photos, tiny_model):
    for name in ("=red <b>", "Vögel 鳥"):
        shutil.copy(photos / "labeled" / name / "0.png", photos / "unlabeled" / f"{name}.png")
    arguments = [*folder_overrides(photos), *tiny_model, *BRIEF, "export=copies"]
    assert run_command(*arguments, "hydra.run.dir=run") == 0
    names = FolderDataModule(photos / "labeled", "run/clusters").listing.base_names
    assert names == ["=red <b>", "Vögel 鳥", "cluster_000", "cluster_001", "cluster_002"]


@pytest.mark.parametrize("crop", [False, True])
def test_the_report_shows_what_the_model_saw(crop, tiny_model):
    images = np.random.default_rng(0).integers(0, 60, (12, 20, 80, 3), np.uint8)
    images[:, :, :20] = 255
    run = discover(images, overrides=[*tiny_model, "epochs=1", f"model.crop={crop}"])
    first = re.search(r"data:image/jpeg;base64,([^\"]+)", (run / "report.html").read_text())[1]
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(first))))
    assert (shown[:, 0].mean() < 100) == crop


def test_two_paths_are_the_whole_command_and_an_open_pool_names_known_images(photos, tiny_model):
    for number in range(4):
        (photos / f"labeled/=red <b>/{number}.png").rename(photos / f"unlabeled/red{number}.png")
    arguments = [*folder_overrides(photos), *tiny_model, "epochs=8"]
    assert run_command(*arguments, "hydra.run.dir=run") == 0
    found = {
        (
            row["id"].split("unlabeled")[-1][1:].rstrip("0123456789.png"),
            row["cluster"],
            row["known_class"],
        )
        for row in read_rows("run/assignments.csv")
    }
    assert found == {
        ("blue/", "0", ""),
        ("more/yellow/", "1", ""),
        ("more/dark/", "2", ""),
        ("red", "", "'=red <b>"),
    }
    assert len(read_rows("run/prior.csv")) == 3
    assert "The images form 3 clusters" in (photos.parent / "run/report.html").read_text()


def test_discover_and_predict_take_lists_of_paths(photos, tiny_model):
    labeled = sorted((photos / "labeled").rglob("*.png"))
    pool = sorted((photos / "unlabeled").rglob("*.png"))
    labels = [path.parent.name for path in labeled]
    truth = [path.parent.name for path in pool]
    settings = [*tiny_model, "num_novel=3", "epochs=8"]
    run = discover(pool, labeled, labels, truth=truth, overrides=settings, run_dir="run")
    found = predict_images(run, photos / "unlabeled")
    sizes = [size for name, (_, size) in COLORS.items() if name.startswith("unlabeled")]
    assert np.bincount([image.cluster for image in found]).tolist() == sizes
    assert [(image.id, image.known_class) for image in found] == [(str(p), None) for p in pool]
    confidences = [float(row["confidence"]) for row in read_rows(run / "assignments.csv")]
    assert [image.confidence for image in found] == pytest.approx(confidences, abs=1e-3)
    with pytest.raises(InputError):
        discover([])
