"""Opening a Parquet file, or a folder of its parts as Spark and Dask write one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from byop_lightning.utils.errors import InputError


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
        if getattr(error, "filename", None):  # It is about another file, such as the cache.
            raise
        raise InputError(f"{path} is damaged, or is no Parquet file. Save it again.") from error
