"""The command `python -m byop_lightning`."""

import argparse
import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.cli.console import exit_code_of
from byop_lightning.config.composing import compose_all
from byop_lightning.config.overrides import ALL_GROUPS, expand, options, unquoted
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute

_EXAMPLES = """\
examples:
  python -m byop_lightning                       the demo, on digits
  python -m byop_lightning experiment=uno_byop data=cifar10 ir=10 recipe=laptop
  python -m byop_lightning data=folder data.labeled=DIR data.unlabeled=DIR
  python -m byop_lightning data=table data.file=labels.csv dry_run=true
  python -m byop_lightning data=features data.file=X.npy data.labels=labels.csv
  python -m byop_lightning -m experiment=uno,uno_byop ir=10,100 seed=0,1,2
  python -m byop_lightning -m hydra/launcher=joblib 'seed=range(5)'
  python -m byop_lightning logger=tensorboard callbacks=lr_monitor +trainer.gradient_clip_val=1
  python -m byop_lightning resume=RUN_DIR

values:
  ir mu seed epochs pretrain_epochs batch_size num_novel granularity open_pool devices precision
  compile data.root data.head_size previous export overwrite dry_run hydra.run.dir
  hydra.sweep.dir

other commands:
  python -m byop_lightning.review | .add | .embed | .export | .predict
  python -m byop_lightning.evaluate | .summarize | .dashboard

groups:
"""


class _Parser(argparse.ArgumentParser):
    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        words = shlex.shlex(arg_line.removeprefix("\ufeff"), posix=True)
        words.whitespace_split = True
        words.escape = ""  # A backslash is part of a path on Windows.
        return list(words)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="python -m byop_lightning",
        description="Discover novel classes in long-tailed images.",
        epilog=_EXAMPLES
        + "\n".join(f"  {group:<11}{' '.join(options(group))}" for group in ALL_GROUPS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        fromfile_prefix_chars="@",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="or @FILE, to read them")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the config, and stop")
    parser.add_argument("--config-dir", type=absolute, help="a folder with options of your own")
    return parser.parse_intermixed_args(arguments)


def take(overrides: list[str], key: str) -> str | None:
    """Remove `key` from `overrides`, and return its value."""
    values = [each.partition("=")[2] for each in overrides if each.partition("=")[0] == key]
    overrides[:] = [each for each in overrides if each.partition("=")[0] != key]
    require(all(values), f"{key}= needs a value.")
    return unquoted(values[-1]) if values and values[-1] != "null" else None


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = parse(arguments)
    return exit_code_of(lambda: _dispatch(parsed))


def _dispatch(parsed: argparse.Namespace) -> None:
    overrides = parsed.overrides
    config_dir = parsed.config_dir
    resumed = _take_folder(overrides, "resume")
    run_dir = _take_folder(overrides, "hydra.run.dir")
    sweep_dir = _take_folder(overrides, "hydra.sweep.dir")
    if resumed:
        from byop_lightning.runner.resume import resume

        require(not (parsed.multirun or run_dir), "resume= takes one run, in its own folder.")
        trust = take(overrides, "trust")
        resume(resumed, overrides, trust)
        return
    first = compose_all([axis[0] for axis in expand(overrides, config_dir)], config_dir)
    if parsed.cfg:
        import yaml

        print(yaml.safe_dump(first.config, sort_keys=False), end="")
    elif parsed.multirun or first.hydra.is_multirun:
        from byop_lightning.sweeps.sweep import sweep

        require(not run_dir, "A sweep's folder is hydra.sweep.dir, not hydra.run.dir.")
        sweep(overrides, sweep_dir, config_dir)
    else:
        from byop_lightning.runner.job import Job
        from byop_lightning.runner.launch import launch

        require(not sweep_dir, "hydra.sweep.dir needs -m. A single run's folder is hydra.run.dir.")
        launch(Job.of(overrides, run_dir, config_dir, composed=first))


def _take_folder(overrides: list[str], key: str) -> Path | None:
    """Remove `key` from `overrides`, and return its path as typed, but for `${now:FORMAT}`."""
    value = take(overrides, key)
    if not value:
        return None
    return absolute(re.sub(r"\$\{now:([^}]*)\}", lambda found: time.strftime(found[1]), value))
