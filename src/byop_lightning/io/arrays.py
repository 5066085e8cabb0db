"""Reading NumPy's files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from byop_lightning.utils import blocks
from byop_lightning.utils.errors import InputError, require


def read_numpy(file: Path, lone_name: str) -> dict[str, np.ndarray]:
    """Return the arrays of a `.npz` file by their names, or that of a `.npy` as `lone_name`."""
    suffix = file.suffix.lower()
    arrays: dict[str, np.ndarray]
    try:
        if suffix == ".npy" and file.stat().st_size > blocks.MOST_BYTES_IN_MEMORY:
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
