"""Images, folders, tables and arrays, as people keep them."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from byop_lightning import ArrayDataModule, FolderDataModule, InputError, TableDataModule
from byop_lightning.data.table import read_table
from byop_lightning.data.truth import read_truth
from byop_lightning.images import decoding
from byop_lightning.images.decoding import UnreadableImage, decode

RAMP = np.linspace(20, 230, 32)
PICTURE = Image.fromarray(np.dstack(np.broadcast_arrays(RAMP, RAMP[:, None], 90)).astype(np.uint8))
GREY = PICTURE.convert("L")


def sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98)


def set_up(data):
    data.setup()
    return data


@pytest.mark.parametrize(
    ("name", "write", "twin"),
    [
        ("a.JPG", sideways, PICTURE),
        ("a.heic", lambda p: PICTURE.save(p, quality=95), PICTURE),
        ("a.jpg", lambda p: PICTURE.convert("CMYK").save(p, quality=98), PICTURE),
        ("a.jpg", lambda p: PICTURE.save(p, "PNG"), PICTURE),
        ("a.webp", lambda p: PICTURE.save(p, lossless=True), PICTURE),
        ("a.bmp", lambda p: PICTURE.quantize(256).save(p), PICTURE),
        ("a.tif", lambda p: Image.fromarray(np.asarray(GREY).astype("u2") * 257).save(p), GREY),
        ("a.png", lambda p: Image.new("RGBA", (5, 9)).save(p), Image.new("L", (32, 32), 255)),
    ],
)
def test_each_form_equals_its_clean_twin(name, write, twin):
    write(Path(name))
    assert np.abs(decode(Path(name), 32) - np.asarray(twin.convert("RGB"), float)).mean() < 4


def test_too_many_pixels_are_refused_from_the_header():
    PICTURE.save("a.png")
    data = bytearray(Path("a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("a.png").write_bytes(data)
    with pytest.raises(UnreadableImage, match="500 megapixels"):
        decode(Path("a.png"), 32)


def test_heic_without_its_extra_names_it(monkeypatch):
    PICTURE.save("a.heic")
    monkeypatch.setattr(decoding, "FORMATS", ["JPEG", "PNG"])
    with pytest.raises(UnreadableImage, match=r"\[heic\]"):
        decode(Path("a.heic"), 32)


def test_clutter_moves_no_class_and_damaged_files_are_named(photos):
    clean = set_up(FolderDataModule(photos / "unlabeled", photos / "labeled"))
    for folder in (".ipynb_checkpoints", "1 empty", "2 only damaged"):
        (photos / "labeled" / folder).mkdir()
    PICTURE.save(photos / "labeled/.ipynb_checkpoints/a.png")
    for name in (
        "labeled/2 only damaged/a.jpg",
        "unlabeled/b.png",
        "unlabeled/._c.png",
        "unlabeled/Thumbs.db",
    ):
        (photos / name).write_bytes(b"junk")
    (photos / "unlabeled/loop").symlink_to(photos / "unlabeled")
    messy = set_up(FolderDataModule(photos / "unlabeled", photos / "labeled"))
    assert messy.base_names == clean.base_names == ["=red <b>", "Vögel 鳥"]
    assert messy.fingerprint() == clean.fingerprint()
    assert {Path(name).name for name in messy.skipped} == {"a.jpg", "b.png"}


def test_one_folder_may_lie_in_the_other(photos):
    apart = FolderDataModule(photos / "unlabeled", photos / "labeled").listing
    assert FolderDataModule(photos, photos / "labeled").listing.unlabeled.ids == apart.unlabeled.ids
    (photos / "unlabeled").rename(photos / "labeled/heap")
    assert (
        FolderDataModule(photos / "labeled/heap", photos / "labeled").listing.base_names
        == apart.base_names
    )


def test_bad_folders_are_named(photos):
    Path("empty").mkdir()
    with pytest.raises(InputError, match="no images"):
        set_up(FolderDataModule("empty"))
    with pytest.raises(InputError, match="a folder of images for each class"):
        set_up(FolderDataModule(photos / "unlabeled", photos / "labeled/Vögel 鳥"))
    shutil.copy(photos / "labeled/Vögel 鳥/0.png", photos / "labeled/=red <b>/copy.png")
    with pytest.raises(InputError, match=r"One image has two labels.*copy\.png"):
        set_up(FolderDataModule(photos / "unlabeled", photos / "labeled"))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,NA\na/2.png,007\na/3.png,\n",
        "\ufeffPath;LABEL\r\na\\1.png;NA\r\na\\2.png;007\r\na\\3.png\r\n",
        "My photos, 2024\n\nlabel\tnote\tpath\nNA\tx\ta/1.png\n\t\t\n007\t\ta/2.png\n\t\ta/3.png",
        ' path , label ,,\n a/1.png , "NA",,\n\n"a/2.png", 007 \na/3.png, \n',
        "id,path,label\r1,a/1.png,NA\r2,a/2.png,007\r3,a/3.png,\r",
    ],
)
def test_tables_read_alike(text):
    Path("t.csv").write_bytes(text.encode())
    entries = [entry[:2] for entry in read_table(Path("t.csv"))]
    assert entries == [("a/1.png", "NA"), ("a/2.png", "007"), ("a/3.png", "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,cat\n", "needs a header"),
        (b"path,label,label\na.png,x,y\n", "label and label"),
        (b"path,label\na,b.png,cat\n", "Line 2 .* more cells"),
        (b'path,label\na.png,"cat\nb.png,\n', "Line 2 .* quote"),
        (b"path,label\na.png,cat\n./a.png,dog\n", "Line 3 .* again"),
        (b"path,label\n,cat\n", "no path"),
        (b"path,label\na.png,V\xf6gel\n", "UTF-8"),
        (b"path,label\ngone.png,\n", "relative to the table"),
        (b"path,label\na.png,cat\n", "no unlabelled images"),
    ],
)
def test_an_ambiguous_table_is_named(content, message):
    PICTURE.save("a.png")
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        set_up(TableDataModule("t.csv"))


def test_labels_that_look_alike_are_one_class():
    Path("t.csv").write_text("path,label\na,grey h\xe9ron\nb,grey\xa0he\u0301ron\n", "utf-8")
    assert {entry.label for entry in read_table(Path("t.csv"))} == {"grey h\xe9ron"}


def test_a_truth_names_images_by_any_unique_ending(tmp_path):
    images = [tmp_path / name for name in ("x/a.png", "y/a.png", "y/b.1.png", "y/c.png")]
    Path("t.csv").write_text("stem,class\nx/a.png,one\nb.1,two\nother,three\n")
    assert read_truth(tmp_path / "t.csv", images) == ["one", None, "two", None]
    Path("t.csv").write_text("path,label\na.png,one\n")
    with pytest.raises(InputError, match="fits 2 images"):
        read_truth(tmp_path / "t.csv", images)


def test_arrays_tensors_and_datasets_give_the_same_inputs():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    floats = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    dataset = torch.utils.data.TensorDataset(floats, torch.tensor([7, 7, 9, 9]))
    modules = [
        ArrayDataModule(pixels, pixels, [7, 7, 9, 9], side=8),
        ArrayDataModule(list(map(Image.fromarray, pixels)), floats, np.array([7, 7, 9, 9]), side=8),
        ArrayDataModule(dataset, dataset, side=8),
    ]
    assert len({set_up(data).fingerprint() for data in modules}) == 1
    assert modules[2].base_names == ["7", "9"]
    assert (modules[2].truth == -1).all()
    with pytest.raises(InputError, match="without normalising"):
        set_up(ArrayDataModule(floats - 0.5))
    with pytest.raises(InputError, match="4 labelled images and 0 labels"):
        set_up(ArrayDataModule(pixels, pixels))
