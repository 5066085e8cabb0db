"""Images that lie within a Parquet file, as Hugging Face stores them."""

import hashlib
import logging
from collections import Counter
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from byop_lightning.io.parquet import is_parquet, open_parquet
from byop_lightning.utils.progress import tracked
from byop_lightning.utils.storage import cache_root, draft_of
from byop_lightning.utils.text import safe_file_name

log = logging.getLogger(__name__)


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
