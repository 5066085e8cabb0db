"""Opening NumPy and Parquet files, and unpacking their images. Nothing is ever unpickled."""

import hashlib
import logging
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.utils import blocks
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.logs import tracked
from byop_lightning.utils.storage import cache_root, draft_of
from byop_lightning.utils.text import safe_file_name

log = logging.getLogger(__name__)


def read_numpy(file: Path, lone_name: str) -> dict[str, np.ndarray]:
    """Return the arrays of a `.npz` file by their names, or that of a `.npy` as `lone_name`."""
    suffix = file.suffix.lower()
    arrays: dict[str, np.ndarray]
    try:
        if suffix == ".npy" and file.stat().st_size > blocks.MAX_BYTES_IN_MEMORY:
            arrays = {lone_name: np.lib.format.open_memmap(file, mode="c")}
        else:
            with file.open("rb") as stream:
                loaded = np.load(stream, allow_pickle=False)
                arrays = {lone_name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        require(
            "Object arrays" not in str(error),
            f"{file} holds Python objects, which are not safe to load. Save numbers as floats, and "
            "text with .astype(str).",
        )
        raise InputError(f"{file} is damaged, or is no {suffix} file. Save it again.") from error
    return {name.strip().casefold(): np.asarray(array) for name, array in arrays.items()}


def is_parquet(path: Path) -> bool:
    """Whether `path` is named like a Parquet file, or is a folder of nothing but parts."""
    if path.suffix.lower() == ".parquet":
        return path.exists()
    entries = path.iterdir() if path.is_dir() else []
    suffixes = {each.suffix.lower() for each in entries if not each.name.startswith(("_", "."))}
    return suffixes == {".parquet"}


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Yield a `ParquetFile`. The parts of a folder are joined in memory, in their order."""
    import pyarrow
    from pyarrow import parquet

    try:
        source = path
        if path.is_dir():
            joined = pyarrow.BufferOutputStream()
            parquet.write_table(parquet.read_table(path), joined, compression="none")
            source = joined.getvalue()
        with parquet.ParquetFile(source) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "filename", None):  # The error is about another file, such as the cache.
            raise
        raise InputError(f"{path} is damaged, or is no Parquet file. Save it again.") from error


class Unpacked(NamedTuple):
    """The images of a Parquet file, a row each."""

    column: str
    files: list[Path]
    names: list[str]
    """Each image's path in the table, with its row before it where that is needed."""


def unpacking_folder(cache_dir: str | Path | None) -> Path:
    return cache_root(cache_dir).absolute() / "unpacked"


def unpack_images(file: Path, cache_dir: str | Path | None) -> Unpacked | None:
    """Write the images that `file` holds into the cache. Return None if it holds none."""
    if not is_parquet(file):
        return None
    root = unpacking_folder(cache_dir)
    files = []
    names: list[str] = []
    with open_parquet(file) as source:
        paths = [column.path for column in source.schema]
        column = next((x.removesuffix(".bytes") for x in paths if x.endswith(".bytes")), None)
        if column is None:
            return None
        batches = source.iter_batches(batch_size=256, columns=[column])
        images = (image or {} for batch in batches for image in batch[0].to_pylist())
        for image in tracked(images, "Unpacking", source.metadata.num_rows, "image"):
            name = image.get("path") or str(len(names))
            content = image.get("bytes")
            names.append(name)
            files.append(_stored(content, name, root) if content else file.parent / name)
    if not any(path.is_relative_to(root) for path in files):
        return None
    log.info("The images within %s are unpacked to %s", file.name, root)
    counts = Counter(names)
    names = [name if counts[name] == 1 else f"{row}/{name}" for row, name in enumerate(names)]
    return Unpacked(column, files, names)


def _stored(content: bytes, name: str, root: Path) -> Path:
    """Store an image under its own name, in a folder that is named after its content."""
    key = hashlib.sha256(content).hexdigest()[:32]
    path = root / key[:2] / key[2:] / safe_file_name(PureWindowsPath(name).name)
    if not path.is_file() or path.stat().st_size != len(content):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_of(path)
        draft.write_bytes(content)
        draft.replace(path)
    return path
