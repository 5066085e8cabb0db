"""Embed a folder of images into a file that data=features reads."""

from collections.abc import Sequence
from functools import partial

from byop_lightning.cli.console import read_flag, read_pairs, run_command
from byop_lightning.config.checks import check_values
from byop_lightning.embedding.extraction import AUTO, INT8, NO_MERGING, POOLED, Extraction
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute

_DEFAULTS = {
    "model.name": "facebook/dinov2-small",
    "model.side": "auto",
    "model.features": POOLED,
    "model.merging": NO_MERGING,
    "devices": "1",
    "accelerator": "auto",
    "precision": "auto",
}


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _embed,
        arguments,
        name="embed",
        usage="%(prog)s images=DIR out=FILE.npy|.npz|.parquet [devices=N] [overwrite=true]\n"
        "       [model.name=NAME] [model.side=N] [model.crop=true] [accelerator=cpu]\n"
        "       [model.features=center_8] [model.merging=light] [precision=int8]\n"
        "       [cache_dir=DIR]",
        description=__doc__,
    )


def _number_or_text(value: str) -> int | str:
    return int(value) if value.isdecimal() else value


def _embed(arguments: Sequence[str]) -> None:
    optional = [*_DEFAULTS, "model.crop", "cache_dir", "overwrite"]
    pairs = _DEFAULTS | read_pairs(arguments, ["images", "out"], optional)
    side = _number_or_text(pairs["model.side"])
    devices = _number_or_text(pairs["devices"])
    name = pairs["model.name"]
    name = str(absolute(name)) if absolute(name).is_dir() else name
    model = {"name": name, "side": side, "crop": read_flag(pairs, "model.crop", False)}
    output = {"features": pairs["model.features"], "merging": pairs["model.merging"]}
    check_values(pairs | {"model": model | output, "devices": devices, "overwrite": False})
    require(
        AUTO not in output.values(),
        "Only a run settles model.features=auto and model.merging=auto. Give what it chose.",
    )

    from byop_lightning.runner.embedding import embed_folder
    from byop_lightning.runner.ranks import joined, spawn_ranks
    from byop_lightning.utils.ranks import is_torchrun

    work = partial(
        embed_folder,
        absolute(pairs["images"]),
        absolute(pairs["out"]),
        model,
        Extraction(
            features=output["features"],
            merging=output["merging"],
            is_int8=pairs["precision"] == INT8,
        ),
        pairs.get("cache_dir"),
        pairs["accelerator"],
        pairs["precision"],
        overwrite=bool(read_flag(pairs, "overwrite")),
    )
    if is_torchrun():
        with joined(pairs["accelerator"]):
            work()
    elif int(devices) > 1:
        spawn_ranks(work, int(devices), pairs["accelerator"])
    else:
        work()
