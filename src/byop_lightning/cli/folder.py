"""A run's folder: its name, its files, and who may write to it."""

import contextlib
import itertools
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from byop_lightning.cli.config import HOUSEKEEPING, PATH_KEYS, Config, config_hash
from byop_lightning.errors import InputError, require
from byop_lightning.storage import RUN_MARKER, write_text

_RESULTS = (
    *("metrics.json", "assignments.csv", "prior.csv", "history.csv", "report.html"),
    *("skipped.csv", "environment.json", "wandb_id.txt", "checkpoints/last.ckpt"),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.config_file = path / "config.yaml"

    @property
    def is_finished(self) -> bool:
        """metrics.json is written last."""
        return (self.path / "metrics.json").exists()

    @property
    def is_ours(self) -> bool:
        return (self.path / RUN_MARKER).exists()

    @property
    def resume_command(self) -> str:
        return f"python -m byop_lightning resume={shlex.quote(str(self.path))}"

    def read_config(self) -> Config:
        require(self.config_file.is_file(), f"{self.path} holds no run: it has no config.yaml.")
        foreign = f"{self.config_file} is damaged, or is not a run's. Choose another folder."
        try:
            config = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(foreign) from error
        require(isinstance(config, dict) and {"choices", "stages"} <= config.keys(), foreign)
        return config

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False))

    def check_free_for(self, config: Config) -> None:
        """Refuse to put `config` where it would destroy other work."""
        stored = self.read_config() if self.config_file.exists() else None
        remedy = "Choose another hydra.run.dir, or add overwrite=true."
        if config["overwrite"]:
            return
        require(not self.is_finished, f"{self.path} holds a finished run. {remedy}")
        require(
            not self.checkpoint.exists() or (stored and config_hash(stored) == config_hash(config)),
            f"{self.path} holds an unfinished run with other settings. {remedy}",
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. One that is new is taken away again if the input proves bad."""
        created = [each for each in (self.path, *self.path.parents) if not each.exists()]
        lock = FileLock(self.path / RUN_MARKER, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another process is running in {self.path}. Wait for it.") from error
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another hydra.run.dir."
            ) from error
        try:
            for draft in [*self.path.glob(".*.draft*"), *self.path.glob("checkpoints/.*.draft*")]:
                draft.unlink()
            yield
        except InputError:
            if created and {p.name for p in self.path.iterdir()} <= {RUN_MARKER, "config.yaml"}:
                shutil.rmtree(self.path)
                with contextlib.suppress(OSError):
                    for parent in created[1:]:
                        parent.rmdir()
            raise
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                (self.path / RUN_MARKER).touch()  # Some systems delete a lock's file.

    def clear_results(self) -> None:
        for name in _RESULTS:
            (self.path / name).unlink(missing_ok=True)


def folder_for(config: Config, overrides: Sequence[str], parent: Path) -> RunFolder:
    """The folder under `parent` for these settings: a readable name, then their hash."""
    ending = config_hash(config)
    if existing := sorted(parent.glob(f"*-{ending}")):
        return RunFolder(existing[0])
    choices = config["choices"]
    words = [choices["experiment"], choices["data"].strip("_"), choices["recipe"]]
    words += [f"ir{config['ir']:g}"] * ("ir" in config["data"]) + [f"mu{config['mu']:g}"]
    named = {"experiment", "data", "recipe", "ir", "mu", "seed", *HOUSEKEEPING, *PATH_KEYS}
    for key, _, value in (each.lstrip("+").partition("=") for each in overrides):
        if key not in named and not key.startswith("logger."):
            words.append(f"{key.rpartition('.')[2]}_{value.rpartition('/')[2]}")
    name = re.sub(r"[^\w.-]+", "_", "-".join(words), flags=re.ASCII)[:100]
    return RunFolder(parent / f"{name}-seed{config['seed']}-{ending}")


def first_unfinished(folder: RunFolder) -> RunFolder:
    """`folder`, or the first of its numbered siblings that holds no finished run."""
    siblings = (RunFolder(Path(f"{folder.path}-{number}")) for number in itertools.count(2))
    return next(each for each in itertools.chain([folder], siblings) if not each.is_finished)
