"""Label new images with a finished run."""

import argparse
import sys
from collections.abc import Sequence

from byop_lightning.cli.console import exit_code_of, log, read_pairs
from byop_lightning.errors import require
from byop_lightning.storage import absolute, check_writable


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m byop_lightning.predict",
        usage="%(prog)s run=RUN_DIR images=DIR out=FILE.csv [open_pool=true] [overwrite=true]",
        description=__doc__,
    )
    parser.add_argument("pairs", nargs="*", help=argparse.SUPPRESS)
    pairs = parser.parse_args(arguments).pairs
    return exit_code_of(lambda: _predict(pairs))


def _predict(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["run", "images", "out"], ["open_pool", "overwrite", "trust"])
    flags = {key: pairs[key].lower() for key in ("open_pool", "overwrite") if key in pairs}
    for key, value in flags.items():
        require(value in ("true", "false"), f"{key} must be true or false, not {value}.")
    out = absolute(pairs["out"])
    require(not out.is_dir(), f"out must name a file, and {out} is a folder.")
    require(
        not out.exists() or flags.get("overwrite") == "true",
        f"{out} exists. Choose another name, or add overwrite=true.",
    )
    check_writable(out.parent, "out")

    from byop_lightning.cli.inference import predict_images
    from byop_lightning.outputs.tables import Assignment, write_csv

    open_pool = flags["open_pool"] == "true" if "open_pool" in flags else None
    rows = predict_images(
        pairs["run"], pairs["images"], open_pool=open_pool, trust=pairs.get("trust")
    )
    write_csv(out, Assignment._fields, rows)
    log.info("Wrote %d rows to %s", len(rows), out)


if __name__ == "__main__":
    sys.exit(main())
