import gzip
import os
import shutil
import struct
from importlib.resources import files
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from helpers import plan_of, train
from PIL import Image

from byop_lightning import BenchmarkDataModule, InputError
from byop_lightning.io.walking import PassedOver
from byop_lightning.training.data import batches, sources
from byop_lightning.training.data.long_tail import PROFILES, class_sizes

NOVEL_IDS = (
    files("byop_lightning.training.data").joinpath("tiny_imagenet_novel.txt").read_text().split()
)
TINY_CLASSES = ["n00000001", NOVEL_IDS[0], NOVEL_IDS[1], "n99999999"]


def save(path, shade, side=32):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (side, side), (shade, 255 - shade, 0)).save(path, "PNG")


def write_class_folders(folder, names, count, side=32):
    for shade, name in enumerate(names):
        for split, number in [("test", 0), *(("train", n) for n in range(count))]:
            save(folder / split / name / f"{number}.png", shade, side)


def write_stock_tiny_imagenet(root):
    folder = root / "tiny-imagenet-200"
    lines = []
    for shade, name in enumerate(TINY_CLASSES):
        for number in range(2):
            save(folder / "train" / name / "images" / f"{name}_{number}.JPEG", shade, 64)
        (folder / "train" / name / f"{name}_boxes.txt").write_text("boxes")
        save(folder / "val" / "images" / f"val_{9 - shade}.JPEG", shade, 64)
        lines.append(f"val_{9 - shade}.JPEG\t{name}\t0\t0\t63\t63\n")
    save(folder / "test" / "images" / "test_0.JPEG", 200, 64)
    (folder / "val" / "val_annotations.txt").write_text("".join(lines))


def set_up(*args, **kwargs):
    data = BenchmarkDataModule(*args, **kwargs)
    data.setup()
    return data


def test_digits_are_long_tailed_and_batches_hide_novel_labels():
    data = set_up("digits", ir=10)
    assert data.base_sizes.tolist() == data.novel_sizes.tolist() == [140, 78, 44, 24, 14]
    assert np.bincount(data.test.classes).tolist() == [30] * 10
    assert not {*data.test.ids} & {*data.labeled.ids, *data.unlabeled.ids}
    assert data.inputs.dtype == torch.uint8
    for batch in data.train_dataloader():
        assert torch.equal(batch.labels < 0, batch.index >= 300)
        assert set(batch.labels.tolist()) <= {-1, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_spans_the_ratio(profile):
    sizes = class_sizes(20, 500, 10, profile)
    assert (len(sizes), max(sizes), min(sizes)) == (20, 500, 50)


def test_known_images_can_move_into_the_pool():
    data = set_up("digits", known_in_pool=0.5)
    assert np.bincount(data.truth).tolist() == [70, 39, 22, 12, 7, 140, 78, 44, 24, 14]
    assert not set(data.labeled.ids) & set(data.unlabeled.ids)


def test_both_layouts_of_tiny_imagenet_give_the_same_labels(tmp_path):
    write_stock_tiny_imagenet(tmp_path / "stock")
    write_class_folders(tmp_path / "sorted" / "tiny_imagenet", TINY_CLASSES, 2, side=64)
    stock = set_up("tiny_imagenet", 1, 2, root=tmp_path / "stock")
    ordered = set_up("tiny_imagenet", 1, 2, root=tmp_path / "sorted")
    assert stock.novel_names == ordered.novel_names == NOVEL_IDS[:2]
    assert stock.test.classes.tolist() == ordered.test.classes.tolist() == [0, 1, 2, 3]
    assert stock.test_inputs[:, 0, 0, 0].tolist() == [0, 3, 1, 2]
    assert torch.equal(stock.test_inputs, ordered.test_inputs)


def test_fashion_mnist_is_read_from_its_official_files(tmp_path):
    labels = np.arange(20, dtype=np.uint8) % 10
    for part in ("train", "t10k"):
        pixels = struct.pack(">4I", 2051, 20, 28, 28) + labels.repeat(28 * 28).tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, 20) + labels.tobytes())
        )
    data = set_up("fashion_mnist", 2, 2, root=tmp_path)
    assert (
        data.inputs[data.num_labeled :, 0, 0, 0].tolist()
        == data.truth.tolist()
        == [5, 5, 6, 7, 8, 9]
    )


def test_images_are_decoded_once_and_again_when_they_change(tmp_path, monkeypatch):
    write_class_folders(tmp_path / "cifar10", list("abcdefghij"), 1)
    first = set_up("cifar10", 1, 1, root=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sources, "decode", None)
        assert torch.equal(set_up("cifar10", 1, 1, root=tmp_path).inputs, first.inputs)
    save(tmp_path / "cifar10/train/a/0.png", 77)
    assert set_up("cifar10", 1, 1, root=tmp_path).inputs[0, 0, 0, 0] == 77
    shutil.rmtree(tmp_path / "cifar10/test/b")
    with pytest.raises(InputError, match="The class b needs images"):
        set_up("cifar10", 1, 1, root=tmp_path)


def test_a_failed_download_names_the_remedy(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr("torchvision.datasets.CIFAR10.download", offline)
    with pytest.raises(InputError, match=r"download failed .*no route.* Set data\.root"):
        set_up("cifar10", root=tmp_path)


@pytest.mark.parametrize("name", ["cifar10", "tiny_imagenet"])
def test_the_papers_recipe_runs_when_cut_short(name, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_evaluation_batch_size", lambda inputs: 5)
    write_class_folders(tmp_path / "cifar10", list("abcdefghij"), 1)
    write_stock_tiny_imagenet(tmp_path)
    cut = ["ir=1", "data.head_size=1", "epochs=1", "pretrain_epochs=1", "accelerator=cpu"]
    plan = plan_of(f"data={name}", f"data.root={tmp_path}", *cut)
    plan.data.test = plan.data.test_inputs = None
    module = train(plan)
    assert module.objective.backbone.feature_dim == 512
    assert len(module.outcome.choices) == len(plan.data.novel_names)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_an_archive_cut_short_is_fetched_again(is_read_only, tmp_path, monkeypatch):
    write_stock_tiny_imagenet(tmp_path / "server")
    archive = Path(shutil.make_archive("tiny-imagenet-200", "zip", "server")).absolute()
    monkeypatch.setattr("torchvision.datasets.utils._get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(
        "torchvision.datasets.utils._urlretrieve", lambda _, to: shutil.copy(archive, to)
    )
    root = tmp_path / "root"
    root.mkdir()
    (root / archive.name).write_bytes(archive.read_bytes()[:500])
    monkeypatch.setattr(os, "access", lambda path, mode: path != root or not is_read_only)
    data = set_up("tiny_imagenet", 1, 2, root=root, cache_dir=tmp_path / "cache")
    assert data.novel_names == NOVEL_IDS[:2]
    assert (len(list(root.iterdir())) == 1) == is_read_only


def test_class_folders_are_only_read_and_hold_no_file_open(tmp_path):
    write_class_folders(tmp_path / "root/cifar10", list("abcdefghij"), 1)
    before = sorted(Path("root").rglob("*"))
    descriptors = len(list(Path("/dev/fd").iterdir()))
    source = sources.load("cifar10", 32, 3, tmp_path / "root", tmp_path / "cache", PassedOver())
    assert len(list(Path("/dev/fd").iterdir())) <= descriptors
    assert source.train["a"].pixels[:].shape == (1, 32, 32, 3)
    assert sorted(Path("root").rglob("*")) == before
