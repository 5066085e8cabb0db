"""Embedding a folder into a file, on each rank of a job."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import Extraction
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.io.feature_files import FEATURE_SUFFIXES
from byop_lightning.io.images.arrays import ids_of
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.io.walking import PassedOver, existing_folder, find_images
from byop_lightning.utils.blocks import blocks, rows_of
from byop_lightning.utils.errors import require
from byop_lightning.utils.hardware import choose_embedding_device, choose_precision
from byop_lightning.utils.ownership import run_that_owns
from byop_lightning.utils.ranks import from_all_ranks, from_first_rank, on_each_rank
from byop_lightning.utils.storage import cache_root, check_writable, digest, replacing

log = logging.getLogger(__name__)


def embed_folder(
    folder: Path,
    out: Path,
    model: dict[str, Any],
    extraction: Extraction,
    cache_dir: str | None,
    accelerator: str,
    precision: str,
    overwrite: bool,
) -> None:
    """Write the features and the paths of the images in `folder`. Only the first rank writes."""
    from_first_rank(lambda: _check_out(out, overwrite))
    images = on_each_rank(lambda: _list(folder, cache_dir))
    names = from_all_ranks(lambda: digest([each.relative_to(folder) for each in images]))
    require(len(set(names)) == 1, "The ranks see different images. Give every machine the same.")
    shared_precision = from_first_rank(
        lambda: choose_precision(precision, choose_embedding_device(accelerator))
    )
    backbone = on_each_rank(lambda: PretrainedBackbone(**model))
    encoder = FeatureEncoder(backbone, cache_dir, accelerator, shared_precision, is_shared=True)
    encoder = encoder.extracting(extraction)
    encoder.measure(images)
    features, failures = encoder(images)
    ids = ids_of(images)
    for row in sorted(failures):
        log.warning("Skipped %s: %s", ids[row], failures[row])
    rows = [row for row in range(len(ids)) if row not in failures]
    require(rows, f"None of the images in {folder} could be read.")
    read = rows_of(features.numpy(), rows) if failures else features.numpy()
    from_first_rank(lambda: _write(out, read, [ids[row] for row in rows]))


def _table_beside(out: Path) -> Path | None:
    """A `.npy` file holds one array, so its paths go to a table."""
    return out.with_suffix(".csv") if out.suffix.lower() == ".npy" else None


def _check_out(out: Path, overwrite: bool) -> None:
    require(out.suffix.lower() in FEATURE_SUFFIXES, "out must end in .npy, .npz or .parquet.")
    require(not run_that_owns(out), f"{out} belongs to a run. Choose another out.")
    require(not out.is_dir(), f"out must name a file, and {out} is a folder.")
    require(
        overwrite or not os.path.lexists(out),
        f"{out} exists. Choose another name, or add overwrite=true.",
    )
    table = _table_beside(out)
    if table and os.path.lexists(table):
        lines = table.read_bytes().splitlines() if overwrite and table.is_file() else [b""]
        require(
            lines[:1] == [b"path,label"] and all(each.endswith(b",") for each in lines[1:]),
            f"{table} is in the way, and may hold your labels. Choose another out.",
        )
    check_writable(out.parent, "out")


def _list(folder: Path, cache_dir: str | None) -> list[Path]:
    check_writable(cache_root(cache_dir), "cache_dir")
    passed_over = PassedOver()
    images = find_images(existing_folder(folder, "images"), passed_over=passed_over)
    passed_over.tell()
    require(images, f"There are no images in {folder}.")
    return images


def _write(out: Path, features: np.ndarray, paths: list[str]) -> None:
    table = _table_beside(out)
    if table:
        write_csv(table, ["path", "label"], ([each, ""] for each in paths))
    with replacing(out) as draft, draft.open("wb") as file:
        if table:
            np.save(file, features)
        elif out.suffix.lower() == ".npz":
            np.savez(file, features=features, path=np.array(paths))
        else:
            import pyarrow as pa
            from pyarrow import parquet

            width = features.shape[1]
            schema = pa.schema({"path": pa.string(), "features": pa.list_(pa.float32(), width)})
            with parquet.ParquetWriter(file, schema) as writer:
                for part in blocks(len(paths)):
                    lists = pa.FixedSizeListArray.from_arrays(features[part].ravel(), width)
                    writer.write_table(pa.table([paths[part], lists], schema=schema))
    log.info("Wrote the features of %s images to %s", f"{len(paths):,}", out)
    if table:
        log.info("Their paths are in %s. Fill in any labels, and give it as data.labels.", table)
