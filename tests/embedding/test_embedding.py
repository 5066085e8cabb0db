"""Embedding, and its cache."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from helpers import read_rows, run_command
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, InputError, embed
from byop_lightning.cli import embed as embed_command
from byop_lightning.embedding import encoders
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.feature_files import read_features


def test_embed_keeps_the_order_and_embeds_once(photos, tiny_model, monkeypatch):
    options = {"model": tiny_model[0].partition("=")[2], "side": 16, "cache_dir": "cache"}
    paths = sorted((photos / "unlabeled").rglob("*.png"))
    features = embed(paths, **options)
    assert (features.shape, features.dtype) == ((58, 24), np.float32)
    found = ClassDiscovery(3).fit(features).closest_labels_
    assert adjusted_rand_score([path.parent.name for path in paths], found) == 1
    assert np.array_equal(embed([Image.open(paths[3])], **options), features[[3]])
    broken = photos / "broken.png"
    broken.write_bytes(b"")
    with pytest.raises(InputError, match=r"broken\.png: the file is empty"):
        embed([*paths, broken], **options)
    monkeypatch.setattr(FeatureEncoder, "_read", None)
    assert np.array_equal(embed(reversed(paths), **options), features[::-1])
    assert np.array_equal(embed(pd.Series(map(str, paths))[5:], **options), features[5:])


def embedded(paths, tiny_model, **settings):
    return embed(paths, model=tiny_model[0].partition("=")[2], side=16, **settings)


@pytest.mark.parametrize("out", ["f.npy", "f.npz", "f.parquet"])
def test_the_embed_command_writes_what_a_run_reads(out, photos, tiny_model, capsys):
    paths = sorted((photos / "unlabeled").rglob("*.png"), key=str)
    (photos / "unlabeled/blue/broken.png").write_bytes(b"")
    arguments = [f"images={photos / 'unlabeled'}", f"out={out}", *tiny_model]
    assert embed_command.main(arguments) == 0
    assert "broken.png" in capsys.readouterr().err
    assert np.array_equal(read_features(Path(out)).features, embedded(paths, tiny_model))
    labels = ["data.labels=f.csv"] * (out == "f.npy")
    assert run_command("data=features", f"data.file={out}", *labels, "hydra.run.dir=run") == 0
    assert [row["id"] for row in read_rows("run/assignments.csv")] == list(map(str, paths))
    assert [embed_command.main([*arguments, f"overwrite={x}"]) for x in (False, True)] == [2, 0]


def test_the_embed_command_spares_labels_that_were_filled_in(photos, tiny_model):
    Path("f.csv").write_text("path,label\na.png,heron\n")
    assert embed_command.main([f"images={photos}", "out=f.npy", "overwrite=true", *tiny_model]) == 2
    assert "heron" in Path("f.csv").read_text()


def test_two_ranks_fill_a_file_each_and_one_reads_both(photos, tiny_model, monkeypatch):
    (photos / "broken.png").write_bytes(b"")
    arguments = [f"images={photos}", "out=f.npz", "cache_dir=cache", "devices=2", *tiny_model]
    assert embed_command.main(arguments) == 0
    files = Path("cache/features").glob("*.sqlite")
    query = "SELECT COUNT(*) FROM features"
    assert [sqlite3.connect(each).execute(query).fetchone()[0] for each in files] == [36, 36]
    written = read_features(Path("f.npz"))
    paths = written.table.column(0)
    assert np.array_equal(written.features, embedded(paths, tiny_model))
    monkeypatch.setattr(encoders, "decode", None)
    cached = embedded(paths, tiny_model, cache_dir="cache")
    assert np.array_equal(written.features, cached)


def test_a_stopped_job_loses_one_batch(photos, tiny_model, monkeypatch):
    paths = sorted(photos.rglob("*.png"))
    decoded = []
    decode = encoders.decode

    def dying(*arguments, **options):
        decoded.append(arguments)
        if len(decoded) > 22:
            raise SystemExit
        return decode(*arguments, **options)

    monkeypatch.setattr(encoders, "decode", dying)
    with pytest.raises(SystemExit):
        embedded(paths, tiny_model, cache_dir="cache")
    decoded.clear()
    monkeypatch.setattr(
        encoders, "decode", lambda *x, **options: decoded.append(x) or decode(*x, **options)
    )
    embedded(paths, tiny_model, cache_dir="cache")
    assert len(decoded) == len(paths) - 20


def test_only_new_images_are_embedded(photos, tiny_model, tmp_path, monkeypatch):
    decoded = []
    decode = encoders.decode
    monkeypatch.setattr(
        encoders, "decode", lambda x, *y, **options: decoded.append(x) or decode(x, *y, **options)
    )
    backbone = PretrainedBackbone(tiny_model[0].partition("=")[2], 16)
    paths = sorted(photos.glob("unlabeled/blue/*"))

    def embed(images):
        decoded.clear()
        return FeatureEncoder(backbone, tmp_path)(images).inputs

    first = embed(paths[:9])
    assert torch.equal(embed(paths[:10])[:9], first)
    assert decoded == [paths[9]]
    stamp = paths[0].stat()
    shutil.copy(paths[20], paths[0])
    os.utime(paths[0], ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert not torch.equal(embed(paths[:9])[0], first[0])
    assert decoded == [paths[0]]
    backbone.model.layernorm.bias.data += 1
    assert not torch.equal(embed(paths[:9])[1], first[1])


@pytest.fixture
def encoder(tiny_model, tmp_path):
    return FeatureEncoder(PretrainedBackbone(tiny_model[0].partition("=")[2], 16), tmp_path)


@pytest.mark.parametrize("damage", ["half", "text", "short row"])
def test_a_damaged_feature_cache_is_built_again(damage, encoder):
    images = np.random.default_rng(0).integers(0, 255, (200, 16, 16, 3), np.uint8)
    expected = encoder(images).inputs
    file = encoder.cache.file
    if damage == "short row":
        with sqlite3.connect(file) as database:
            database.execute("UPDATE features SET value = x'00000000'")
    else:
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2] if damage == "half" else b"text" * 999)
    assert torch.equal(encoder(images).inputs, expected)
    encoder._embed = None
    assert torch.equal(encoder(images).inputs, expected)


def test_a_job_on_other_images_does_not_wait(photos, tiny_model, monkeypatch):
    paths = sorted(photos.rglob("*.png"))
    decode = encoders.decode
    others = []

    def meanwhile(image, *arguments, **options):
        if image == paths[0]:
            with ThreadPoolExecutor(1) as beside:
                others.append(beside.submit(embedded, paths[9:], tiny_model, cache_dir="cache"))
        return decode(image, *arguments, **options)

    monkeypatch.setattr(encoders, "decode", meanwhile)
    monkeypatch.setattr(encoders, "waiting_for", lambda file, work: FileLock(file, timeout=0))
    embedded(paths[:9], tiny_model, cache_dir="cache")
    assert len(others[0].result()) == len(paths) - 9
