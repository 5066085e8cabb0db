"""Large pools, with the limits lowered so that small ones take their path."""

import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import folder_overrides, read_metrics, read_rows, run_command, start_command
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, InputError, embed, predict_images
from byop_lightning.cli import embed as embed_command
from byop_lightning.clustering import fitting, graph, thinning
from byop_lightning.clustering.copies import find_copies
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.ivf import Cells
from byop_lightning.clustering.neighbors import search
from byop_lightning.embedding import encoders
from byop_lightning.io import feature_files
from byop_lightning.io.feature_files import read_features
from byop_lightning.runner import training
from byop_lightning.utils import blocks

KINDS = np.random.default_rng(0).permutation(np.repeat(range(6), [9000, 6000, 4000, 900, 30, 30]))
X = np.eye(32)[KINDS] + np.random.default_rng(0).normal(0, 0.12, (len(KINDS), 32))
Y = np.where((KINDS < 2) & (np.arange(len(KINDS)) < 100), KINDS, -1)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_EXACT", 2000)
    monkeypatch.setattr(thinning, "SAMPLE", 600)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 3000)
    for module in (blocks, feature_files):
        monkeypatch.setattr(module, "MOST_BYTES_IN_MEMORY", 1000)


def test_cells_find_nearly_all_true_neighbours():
    points = unit_rows(X[:6000])
    for queries in (None, unit_rows(X[-500:])):
        nearest, similarities = Cells(points).search(10, queries)
        exact = search(points, 10, queries)[0]
        assert (nearest[:, :, None] == exact[:, None]).any(axis=1).mean() > 0.9
        asking = points if queries is None else queries
        wanted = np.einsum("nd,nkd->nk", asking, points[nearest])
        np.testing.assert_allclose(similarities, wanted, atol=1e-5)


def test_a_cell_with_too_few_points_looks_everywhere():
    points = unit_rows(X[:900])
    nearest = Cells(points).search(600, probes=1)[0]
    assert (np.sort(nearest) == np.sort(search(points, 600)[0])).mean() > 0.99


def test_neighbours_among_some_points_are_those_of_a_new_search():
    points = unit_rows(X[:300])
    is_kept = np.arange(300) % 3 > 0
    found = graph.among(points, search(points, 30), is_kept, 20)[0]
    assert np.array_equal(found, search(points[is_kept], 20)[0])


def test_copies_are_found_among_many_rows():
    jitter = np.random.default_rng(1).normal(0, 1e-3, (200, 32))
    originals = find_copies(unit_rows(np.r_[X[:5000], X[:200] + jitter, X[:9]])).originals
    assert originals.tolist() == [*range(5000), *range(200), *range(9)]


@pytest.mark.parametrize(("count", "open_pool"), [("auto", True), (4, True), (6, False)])
def test_thinning_spares_classes_that_an_even_sample_would_miss(count, open_pool, small_limits):
    model = ClassDiscovery(count, open_pool=open_pool).fit(X, Y)
    assert model._reference.is_voter.sum() < 800
    assert adjusted_rand_score(KINDS[Y < 0], model.labels_[Y < 0]) > 0.99
    for kind in (4, 5):
        label = np.bincount(model.closest_labels_[kind == KINDS]).argmax()
        assert (KINDS[model.labels_ == label] == kind).mean() > 0.9
        assert model.predict(np.eye(32)[[kind]]).tolist() == [label]
    assert np.array_equal(model.labels_[Y >= 0], Y[Y >= 0])
    assert (model.labels_[Y < 0] == 0).any() == open_pool


def test_a_thinned_pool_takes_answers(small_limits):
    y = Y.copy()
    model = ClassDiscovery(warm_start=True).fit(X, Y)
    for _ in range(3):
        rows = model.suggest(10)
        y[rows] = KINDS[rows]
        model.fit(X, y)
    assert (model.labels_ == KINDS).mean() > 0.98


def test_a_large_run_streams_its_features_and_trains_nothing(small_limits, monkeypatch):
    monkeypatch.setattr(training, "make_trainer", None)
    np.save("x.npy", X.astype(np.float16))
    np.save("y.npy", Y)
    np.save("truth.npy", KINDS)
    files = ["data.file=x.npy", "data.labels=y.npy", "data.truth=truth.npy"]
    assert run_command("data=features", *files, "hydra.run.dir=run") == 0
    scores = read_metrics("run")
    assert scores["traditional/novel"] == scores["traditional/novel_final"] > 0.99
    assert scores["prior/tv"] < 0.01
    assert len(read_rows("run/history.csv")) == 1
    rows = read_rows("run/assignments.csv")[:50]
    found = predict_images("run", X[[int(row["id"]) for row in rows]])
    assert [each.known_class or "" for each in found] == [row["known_class"] for row in rows]


def test_too_many_images_are_refused(photos, monkeypatch, capsys):
    monkeypatch.setattr(blocks, "MAX_ROWS", 50)
    with pytest.raises(InputError, match="over 50 rows"):
        ClassDiscovery().fit(X)
    assert run_command(*folder_overrides(photos), "model.name=never/loaded") == 2
    assert "over 50 images" in capsys.readouterr().err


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
    process = start_command(*arguments, module="byop_lightning.embed")
    assert "Wrote the features of 72 images" in process.communicate()[0]
    files = Path("cache/features").glob("*.sqlite")
    query = "SELECT COUNT(*) FROM features"
    assert [sqlite3.connect(each).execute(query).fetchone()[0] for each in files] == [36, 36]
    written = read_features(Path("f.npz"))
    assert np.array_equal(written.features, embedded(written.columns["path"], tiny_model))
    monkeypatch.setattr(encoders, "decode", None)
    cached = embedded(written.columns["path"], tiny_model, cache_dir="cache")
    assert np.array_equal(written.features, cached)


def test_a_stopped_job_loses_one_batch(photos, tiny_model, monkeypatch):
    paths = sorted(photos.rglob("*.png"))
    decoded = []
    decode = encoders.decode

    def dying(*arguments):
        decoded.append(arguments)
        if len(decoded) > 22:
            raise SystemExit
        return decode(*arguments)

    monkeypatch.setattr(encoders, "decode", dying)
    with pytest.raises(SystemExit):
        embedded(paths, tiny_model, cache_dir="cache")
    decoded.clear()
    monkeypatch.setattr(encoders, "decode", lambda *each: decoded.append(each) or decode(*each))
    embedded(paths, tiny_model, cache_dir="cache")
    assert len(decoded) == len(paths) - 20


def test_the_commands_file_does_not_hide_the_function():
    code = "import byop_lightning.embed; from byop_lightning import embed; print(embed.__doc__)"
    assert "Turn images into" in subprocess.check_output([sys.executable, "-c", code], text=True)
