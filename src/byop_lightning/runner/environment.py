"""Recording what a run ran on."""

import json
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.ranks import world_size
from byop_lightning.utils.storage import digest, write_json


def write_environment(folder: RunFolder, hardware: str, precision: str) -> None:
    environment = {
        "hardware": hardware,
        "ranks": world_size(),
        "precision": precision,
        "commit": source_commit(),
        "training_code": hash_training_code(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("byop-lightning", "torch", "lightning")},
    }
    write_json(folder.path / "environment.json", environment)


@cache
def hash_training_code() -> str:
    """Hash the code of this package that decides what training gives."""
    package = Path(__file__).parents[1]
    files = [*package.glob("training/**/*.py"), *package.glob("embedding/*.py")]
    return digest([file.read_text(encoding="utf-8") for file in sorted(files)])[:8]


def has_other_training_code(folder: RunFolder) -> bool:
    """Whether the run in `folder` was trained by other code of this package than today's."""
    try:
        stored = json.loads((folder.path / "environment.json").read_bytes())
    except (OSError, ValueError):
        return True
    return stored.get("training_code") != hash_training_code()


def source_commit() -> str | None:
    """The commit of the checkout that this code runs from. A + marks changes to code or configs."""
    root = Path(__file__).parents[3]

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", root, *arguments], text=True).strip()

    if not (root / ".git").exists() or not (root / "src" / "byop_lightning").is_dir():
        return None
    try:
        is_changed = git("--no-optional-locks", "status", "--porcelain", "src", "conf")
        commit = git("rev-parse", "--short=10", "HEAD")
        return f"{commit}+" if is_changed else commit
    except (OSError, subprocess.CalledProcessError):
        return None
