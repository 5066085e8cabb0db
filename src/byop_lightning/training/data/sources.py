"""Where each benchmark's pixels come from: class folders, or the official release."""

import logging
import os
import shutil
import socket
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from byop_lightning.io.images.decoding import DECODING_VERSION, UnreadableImage, decode
from byop_lightning.io.walking import PassedOver, find_classes, find_images
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.logs import progress_bar
from byop_lightning.utils.storage import digest, draft_of, replacing, waiting_for

log = logging.getLogger(__name__)
TINY_IMAGENET_URL = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FASHION_NAMES = [
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]


class _StoredPixels:
    """An array in a file, which is open only while rows are read. macOS allows 256 open files."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array(np.load(self.file, mmap_mode="r")[rows])


class ClassImages(NamedTuple):
    pixels: np.ndarray | _StoredPixels
    """Pixels [N, side, side, channels] in uint8, features [N, D], or N files or arrays."""
    ids: list[str]


class Source(NamedTuple):
    """Images by class name, in the benchmark's order of classes."""

    train: dict[str, ClassImages]
    test: dict[str, ClassImages]


def load(
    name: str, side: int, channels: int, root: Path, cache: Path, passed_over: PassedOver
) -> Source:
    if (root / name / "train").is_dir():
        return _from_folders(root / name, side, channels, cache, passed_over)
    if name == "digits":
        return _digits()
    if name == "tiny_imagenet":
        folder = root / "tiny-imagenet-200"
        folder = _download(name, folder, f"{folder.name}.zip", _fetch_tiny_imagenet, cache)
        return _from_folders(folder, side, channels, cache, passed_over)
    return _fashion_mnist(root, cache) if name == "fashion_mnist" else _cifar(name, root, cache)


def _from_folders(
    folder: Path, side: int, channels: int, cache: Path, passed_over: PassedOver
) -> Source:
    # Tiny-ImageNet's own `test` has no labels, so its `val` is the test set.
    test_folder = folder / ("val" if (folder / "val").is_dir() else "test")
    require(test_folder.is_dir(), f"{test_folder} is missing. It needs a folder for each class.")
    train = find_classes(folder / "train", passed_over)
    test = _test_classes(test_folder, passed_over)
    odd = sorted(train.keys() ^ test.keys())
    if odd:
        raise InputError(f"The class {odd[0]} needs images in {folder}/train and in {test_folder}.")
    total = sum(len(paths) for split in (train, test) for paths in split.values())
    with progress_bar("Decoding", total, "image") as bar:

        def read(paths: list[Path]) -> ClassImages:
            pixels = _decode_once(paths, side, channels, cache)
            bar.update(len(paths))
            return ClassImages(pixels, [str(path) for path in paths])

        return Source(*({name: read(split[name]) for name in train} for split in (train, test)))


def _test_classes(folder: Path, passed_over: PassedOver) -> dict[str, list[Path]]:
    annotations = folder / "val_annotations.txt"
    if not annotations.exists():
        return find_classes(folder, passed_over)
    rows = [line.split() for line in annotations.read_text(encoding="utf-8-sig").splitlines()]
    class_of = {row[0]: row[1] for row in rows if len(row) > 1}
    classes: dict[str, list[Path]] = {}
    for path in find_images(folder, passed_over=passed_over):
        require(path.name in class_of, f"{annotations} has no line for {path.name}.")
        classes.setdefault(class_of[path.name], []).append(path)
    return classes


def _decode_once(paths: list[Path], side: int, channels: int, cache: Path) -> _StoredPixels:
    states = []
    for path in paths:
        status = path.stat()
        states.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    file = cache / "decoded" / f"{digest(states, side, channels, DECODING_VERSION)}.npy"
    file.parent.mkdir(parents=True, exist_ok=True)
    with waiting_for(file.with_suffix(".lock"), "decoding"):
        # The file may be absent, or cut short.
        with suppress(FileNotFoundError, ValueError, EOFError):
            np.load(file, mmap_mode="r")
            return _StoredPixels(file)
        pixels = np.empty((len(paths), side, side, channels), np.uint8)
        for row, path in enumerate(paths):
            try:
                pixels[row] = decode(path, side, channels)
            except UnreadableImage as error:
                raise InputError(f"Cannot read {path} ({error}). Replace the file.") from error
        with replacing(file) as draft:
            np.save(draft, pixels)
    return _StoredPixels(file)


def _by_class(pixels: np.ndarray, labels: np.ndarray, names: list[str]) -> dict[str, ClassImages]:
    pixels = pixels.reshape(*pixels.shape[:3], -1)
    places = {name: np.flatnonzero(labels == label) for label, name in enumerate(names)}
    return {name: ClassImages(pixels[at], list(map(str, at))) for name, at in places.items()}


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    classes = _by_class(pixels, digits.target, list("0123456789"))
    train = {name: ClassImages(x.pixels[:-30], x.ids[:-30]) for name, x in classes.items()}
    test = {name: ClassImages(x.pixels[-30:], x.ids[-30:]) for name, x in classes.items()}
    return Source(train, test)


def _cifar(name: str, root: Path, cache: Path) -> Source:
    from torchvision.datasets import CIFAR10, CIFAR100

    # torchvision checks the files against the official checksums before it opens them.
    dataset = CIFAR10 if name == "cifar10" else CIFAR100
    fetch = partial(dataset, download=True)
    folder = _download(name, root / dataset.base_folder, dataset.filename, fetch, cache)
    try:
        parts = dataset(folder.parent, train=True), dataset(folder.parent, train=False)
    except RuntimeError as error:
        raise InputError(
            f"{folder} is not the whole official release. Move it away, and it is fetched again."
        ) from error
    return Source(*(_by_class(part.data, np.array(part.targets), part.classes) for part in parts))


def _fashion_mnist(root: Path, cache: Path) -> Source:
    from torchvision.datasets import FashionMNIST
    from torchvision.datasets.mnist import read_image_file, read_label_file
    from torchvision.datasets.utils import extract_archive

    places = [root / "fashion_mnist", root, DEBIAN_FASHION_MNIST, root / "FashionMNIST" / "raw"]
    folder = next((p for p in places if (p / "t10k-labels-idx1-ubyte.gz").exists()), None)
    if folder is None:
        fetch = partial(FashionMNIST, download=True)
        folder = _download("fashion_mnist", root / "FashionMNIST", None, fetch, cache) / "raw"

    def read(name: str, parse: Callable[[str], Any]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                extract_archive(folder / f"{name}.gz", scratch)
                return parse(str(Path(scratch, name))).numpy()
            except (OSError, EOFError, AssertionError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"Cannot read {folder / name}.gz ({error}). Replace it."
                ) from error

    def split(prefix: str) -> dict[str, ClassImages]:
        pixels = read(f"{prefix}-images-idx3-ubyte", read_image_file)
        labels = read(f"{prefix}-labels-idx1-ubyte", read_label_file)
        return _by_class(pixels, labels, FASHION_NAMES)

    return Source(train=split("train"), test=split("t10k"))


def _fetch_tiny_imagenet(root: Path) -> None:
    from torchvision.datasets.utils import download_and_extract_archive

    try:
        download_and_extract_archive(TINY_IMAGENET_URL, root)
    except (BadZipFile, zlib.error, EOFError):  # This download has no official checksum.
        log.warning("Tiny-ImageNet's archive is damaged or cut short, so it is fetched again.")
        (root / "tiny-imagenet-200.zip").unlink()
        download_and_extract_archive(TINY_IMAGENET_URL, root)


def _download(
    name: str, folder: Path, archive: str | None, fetch: Callable[[Path], Any], cache: Path
) -> Path:
    """Make `folder` unless it exists, and return it. If its place is read-only, use `cache`.

    `fetch` works in a draft beside it, since torchvision replaces any file that it finds wrong.

    Args:
        archive: The name of the download. One that the user has put beside `folder` is used.
    """
    root = folder.parent
    if not folder.exists() and root.exists() and not os.access(root, os.W_OK):
        folder = cache / "datasets" / folder.name
    if folder.exists():
        return folder
    draft = draft_of(folder)
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)  # torchvision sets none, and would wait for ever.
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(folder.with_name(f".{folder.name}.lock"), "downloading"):
            if not folder.exists():
                draft.mkdir()
                if archive and (root / archive).is_file():
                    shutil.copyfile(root / archive, draft / archive)
                fetch(draft)
                (draft / folder.name).rename(folder)
    except (OSError, RuntimeError, HTTPException, BadZipFile, zlib.error, EOFError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is not in {root}, and the download failed ({reason}). "
            f"Set data.root to a folder that holds {name}/train and {name}/test."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        socket.setdefaulttimeout(previous_timeout)
    return folder
