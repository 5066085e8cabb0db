"""Images, folders and arrays, as people keep them."""

import io
import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from byop_lightning import ArrayDataModule, FolderDataModule, InputError
from byop_lightning.io.images import formats
from byop_lightning.io.images.decoding import UnreadableImage, decode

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


def test_heic_without_its_package_names_it(monkeypatch):
    PICTURE.save("a.heic")
    monkeypatch.setattr(formats, "FORMATS", ["JPEG", "PNG"])
    with pytest.raises(UnreadableImage, match="pip install pillow-heif"):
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


LEVELS = np.tile(np.linspace(0, 255, 32).round(), (32, 1))


def distance(name, twin, side=32):
    return np.abs(decode(Path(name), side) - np.atleast_3d(np.asarray(twin, float))).max()


@pytest.mark.parametrize(
    "pixels",
    [
        *((LEVELS * (2**bits - 1) / 255).astype("u2") for bits in (8, 10, 12, 14, 16)),
        (LEVELS * 16).astype(">u2"),
        (LEVELS * 2 + 30_000).astype("u2"),
        (LEVELS * 10**6).astype("i4"),
        (LEVELS * 8 - 1000).astype("i4"),
        *((LEVELS * scale).astype("f4") for scale in (1 / 255, 1, 16, 1e-7, 1e4)),
        (LEVELS / 40 - 3).astype("f4"),
        np.where(LEVELS == 0, np.nan, LEVELS).astype("f4"),
    ],
)
def test_deep_pixels_look_as_in_a_viewer(pixels):
    Image.fromarray(pixels).save("a.tif")
    assert distance("a.tif", LEVELS) <= 1


def test_a_hot_pixel_does_not_darken_the_rest():
    pixels = (np.tile(LEVELS, (2, 2)) * 16).astype("u2")
    pixels[0, 31] = 65535
    Image.fromarray(pixels).save("a.tif")
    assert distance("a.tif", np.tile(LEVELS, (2, 2)), 64) <= 1


def test_a_dark_image_that_was_widened_stays_dark():
    Image.fromarray((LEVELS // 8 * 257).astype("u2")).save("a.png")
    assert distance("a.png", LEVELS // 8) == 0


def test_twelve_bits_of_colour_in_sixteen():
    twin = np.asarray(PICTURE)
    buffer = io.BytesIO()
    rows = b"".join(b"\0" + (row.astype("u2") * 16).astype(">u2").tobytes() for row in twin)
    header = struct.pack(">IIBBBBB", 32, 32, 16, 2, 0, 0, 0)
    for kind, content in [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]:
        PngImagePlugin.putchunk(buffer, kind, content)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + buffer.getvalue())
    assert distance("a.png", twin) <= 1


def test_a_transparent_deep_grey_lies_on_white():
    Image.fromarray((LEVELS * 257).astype("u2")).save("a.png", transparency=0)
    assert distance("a.png", np.where(LEVELS == 0, 255, LEVELS)) == 0


def test_a_damaged_exif_tag_spares_the_image_and_its_rotation():
    # The orientation is sound, and the resolution is text.
    tags = struct.pack("<HHIHH", 0x112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x11A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    PICTURE.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif, quality=98)
    assert distance("a.jpg", PICTURE) < 8


def test_a_large_colour_profile_is_no_damage():
    PICTURE.save("a.png", icc_profile=bytes(2 * 2**20))
    assert distance("a.png", PICTURE) == 0
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_jpeg_may_lack_its_end_but_no_pixels(progressive, seed):
    noise = np.random.default_rng(seed).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save("a.jpg", progressive=progressive)
    content = Path("a.jpg").read_bytes()
    for lost in (1, 2):
        Path("b.jpg").write_bytes(content[:-lost])
        assert distance("b.jpg", decode(Path("a.jpg"), 32)) == 0
    Path("b.jpg").write_bytes(content[:-100])
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(Path("b.jpg"), 32)


def test_every_still_format_is_found_and_nothing_else():
    Path("pool").mkdir()
    names = [f"a.{suffix}" for suffix in ("avif", "jp2", "pcx", "pgm", "ppm", "sgi", "tga")]
    for name in [*names, "a.eps", "a.pdf"]:
        GREY.save(f"pool/{name}")
    Path("pool/notes.txt").write_text("P1 was the first site")
    os.mkfifo("pool/pipe.jpg")
    data = set_up(FolderDataModule("pool", side=32))
    assert [Path(each).name for each in data.unlabeled.ids] == names
    assert np.abs(data.inputs.numpy() - np.asarray(GREY, float)).mean(axis=(1, 2, 3)).max() < 2
    assert list(data.skipped.values()) == ["not a file"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "gif", "webp", "bmp", "ppm", "pcx"])
def test_no_damage_raises_anything_else(suffix):
    path = Path(f"a.{suffix}")
    sideways(path)
    whole = path.read_bytes()
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(40):
        content = bytearray(whole[: random.choice([len(whole), 60])])
        content[random.integers(min(len(content), 200))] = random.integers(128)
        path.write_bytes(content)
        try:
            outcomes.add(decode(path, 8).shape)
        except UnreadableImage:
            outcomes.add(None)
    assert outcomes == {(8, 8, 3), None}


def test_a_stack_is_named(caplog):
    PICTURE.save("a.tif", save_all=True, append_images=[GREY.copy()])
    assert distance(Path("a.tif").absolute(), PICTURE) == 0
    assert "only the first" in caplog.text


def classes_in(*files):
    for number, file in enumerate([*(f"known/{each}" for each in files), "pool/a"]):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(f"{file}.png")
    return FolderDataModule("pool", "known").listing.base_names


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        (["train/cat/1", "train/dog/1", "valid/cat/1", "test/1"], ["cat", "dog"]),
        (["seg_train/cat/day/1", "Validation/dog/1"], ["cat", "dog"]),
        (["train/steam/1", "ship/1"], ["ship", "train"]),
        (["cat/train/1", "dog/train/1"], ["cat", "dog"]),
        (["known_cat/1", "cluster_000/1"], ["cat", "cluster_000"]),
        (["known_cat/1", "known_dog/1", "heron/1"], ["cat", "dog", "heron"]),
        (["known_fault/1", "scratch/1"], ["known_fault", "scratch"]),
    ],
)
def test_the_classes_of_a_folder(files, classes):
    assert classes_in(*files) == classes


def test_a_link_renames_no_class():
    Path("known").mkdir()
    Path("known/a_favourites").symlink_to("cat")
    assert classes_in("cat/1", "dog/1") == ["cat", "dog"]


@pytest.mark.parametrize("unknown", [float("nan"), None, -1])
def test_a_missing_label_is_no_class(unknown):
    pixels = np.arange(5, dtype=np.uint8).repeat(16).reshape(5, 4, 4)
    data = set_up(ArrayDataModule(pixels[:2], pixels[2:], [7.0, unknown, 9.0], side=4))
    assert data.base_names == ["7", "9"]
    assert data.inputs[:, 0, 0, 0].tolist() == [2, 4, 0, 1, 3]


def test_one_file_under_two_labels_is_refused():
    PICTURE.save("a.png")
    with pytest.raises(InputError, match="two labels, cat and dog"):
        set_up(ArrayDataModule([GREY, GREY], ["a.png", "a.png"], ["cat", "dog"]))
