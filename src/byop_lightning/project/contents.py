"""What a project stores beside its answers: the catalogue, the features and the first guesses.

They lie in the folder `byop-project`: `project.json`, and two NumPy files for each batch.

Axes: N images, D features.
"""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from byop_lightning.io.images.levels import PixelRanges
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.migrations.contents import FORMAT_VERSION, migrated
from byop_lightning.project.catalog import Catalog, FirstGuesses
from byop_lightning.project.history import Step
from byop_lightning.project.state import Change
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.extraction import Extraction
from byop_lightning.utils.ownership import PROJECT
from byop_lightning.utils.storage import replacing, write_text

Arrays = dict[str, np.ndarray]


@dataclass(kw_only=True)
class Model:
    """The pretrained model whose features a project holds.

    Attributes:
        name: Its name on the hub, or its folder.
        weights_hash: A model with other weights is refused.
        framing: The fields of the `Framing` by which it sees a picture.
        crop: Whether that is its own pipeline's crop, which `model.crop` asks for.
        extraction: Which of its outputs the first batch was given, and by which pass.
        is_in_checkpoint: Whether the run's checkpoint holds its weights.
    """

    name: str
    weights_hash: str
    framing: list[Any]
    crop: bool
    extraction: Extraction
    is_in_checkpoint: bool = False


@dataclass(kw_only=True)
class Settings:
    """How a project turns images into features and labels.

    Attributes:
        model: None if the features were given, or if the run trained its own backbone.
        has_backbone: Whether the features are those of a backbone in the run's checkpoint.
        has_heads: Whether trained heads in that checkpoint made the first guesses.
        marks_doubts: Whether the run looked for junk, copies and wrong labels.
        is_benchmark: Whether the images are a benchmark's, and so can be read again.
        pixel_ranges: How deep pixels are scaled. With None, each image has its own range.
        group_column: Where a later batch's table has its groups.
        group_pattern: What finds them in its paths.
    """

    open_pool: bool
    granularity: float
    accelerator: str
    precision: str
    cache_dir: str | None
    model: Model | None = None
    has_backbone: bool = False
    has_heads: bool = False
    marks_doubts: bool = True
    is_benchmark: bool = False
    pixel_ranges: PixelRanges | None = None
    group_column: str | int | None = None
    group_pattern: str | None = None

    @classmethod
    def of_config(cls, config: dict[str, Any], **others: Any) -> Self:
        keys = ("open_pool", "granularity", "accelerator", "precision", "cache_dir")
        groups = {key: config["data"].get(key) for key in ("group_column", "group_pattern")}
        return cls(**{key: config[key] for key in keys}, **groups, **others)

    def with_groups(self, options: dict[str, Any]) -> dict[str, Any]:
        """Add our way of finding groups to a reader's `options`, unless they have their own."""
        ours = {"group_column": self.group_column, "group_pattern": self.group_pattern}
        if any(options.get(key) is not None for key in ours):
            return options
        return options | {key: value for key, value in ours.items() if value is not None}


@dataclass(kw_only=True)
class Notes:
    """What the report says about how the project came to be.

    Attributes:
        settings: The run's main settings.
        count: The `best`, `low` and `high` number of clusters, if that was estimated.
        warning: What the reader must know before trusting the first guesses.
        skipped: The reason for each file that could not be read.
        passed_over: Sentences on what was not taken for an image.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    count: dict[str, int] | None = None
    warning: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Batch:
    """Images that came in together. Its arrays are read when they are first needed.

    One that `replaces_features` has no images of its own, and has new features for all so far.

    Attributes:
        size: How many images it has.
        change: The action that brought it in. It names every group that its arrays refer to.
        read_features: Gives the features of its own images, [size, D].
        read_arrays: Gives the `FirstGuesses` for all images up to its last, and their index if any.
    """

    size: int
    change: Change
    read_features: Callable[[], np.ndarray]
    read_arrays: Callable[[], Arrays]
    is_saved: bool = False

    @cached_property
    def arrays(self) -> Arrays:
        return self.read_arrays()

    @cached_property
    def first_guesses(self) -> FirstGuesses:
        return FirstGuesses(**{each.name: self.arrays[each.name] for each in fields(FirstGuesses)})

    @property
    def replaces_features(self) -> bool:
        return "features" in self.change

    @property
    def step(self) -> Step:
        if self.replaces_features:
            return Step(f"Choose the features {self.change['features']}", self.change)
        number = self.change.get("batch")
        return Step(f"Add batch {number}" if number else "Start", self.change)


@dataclass(kw_only=True)
class Contents:
    """All that a project holds but its history.

    Attributes:
        catalog: Every image, also those of a batch whose adding has been undone.
        sides: Whether an export has put an image into `train` or into `val`, by its key.
        read_pixels: Gives an image for each of the first rows, where those are not files.
    """

    catalog: Catalog
    batches: list[Batch]
    settings: Settings
    notes: Notes = field(default_factory=Notes)
    sides: dict[str, str] = field(default_factory=dict)
    read_pixels: Callable[[], Sequence[Any]] | None = None

    def save(self, run: Path) -> None:
        """Write the batches that are new, and then `project.json`, which makes them count."""
        for position, batch in enumerate(self.batches):
            if not batch.is_saved:
                features_file, arrays_file = _batch_files(run, position)
                with replacing(features_file) as draft:
                    np.save(draft, batch.read_features().astype(np.float16, copy=False))
                with replacing(arrays_file) as draft:
                    np.savez(draft, **batch.arrays)  # type: ignore[arg-type]
                batch.is_saved = True
        catalog = vars(self.catalog) | {
            "given": self.catalog.given.tolist(),
            "batch": self.catalog.batch.tolist(),
            "columns": vars(self.catalog.columns),
        }
        record = {
            "format_version": FORMAT_VERSION,
            "folder": str(run),
            "settings": asdict(self.settings),
            "notes": asdict(self.notes),
            "batches": [{"size": batch.size, "change": batch.change} for batch in self.batches],
            "catalog": catalog,
            "sides": self.sides,
        }
        write_text(project_file(run), json.dumps(record))


def project_file(run: Path) -> Path:
    return run / PROJECT / "project.json"


def load_contents(run: Path) -> tuple[Contents, Path]:
    """Read a project. Also return where its folder lay when it was saved."""
    file = project_file(run)
    with _reading(file):
        record = migrated(json.loads(file.read_bytes()), file)
        model = record["settings"]["model"]
        if model:
            model = Model(**model | {"extraction": Extraction(**model["extraction"])})
        catalog = record["catalog"]
        catalog |= {name: np.array(catalog[name], int) for name in ("given", "batch")}
        catalog["columns"] = OwnColumns(**catalog["columns"])
        batches = []
        for position, entry in enumerate(record["batches"]):
            features_file, arrays_file = _batch_files(run, position)
            batch = Batch(
                size=entry["size"],
                change=entry["change"],
                read_features=partial(_read_features, features_file),
                read_arrays=partial(_read_arrays, arrays_file),
                is_saved=True,
            )
            batches.append(batch)
        contents = Contents(
            catalog=Catalog(**catalog),
            batches=batches,
            settings=Settings(**record["settings"] | {"model": model}),
            notes=Notes(**record["notes"]),
            sides=record["sides"],
        )
        return contents, Path(record["folder"])


def _batch_files(run: Path, position: int) -> tuple[Path, Path]:
    folder = run / PROJECT
    return folder / f"features-{position + 1}.npy", folder / f"guesses-{position + 1}.npz"


def _read_features(file: Path) -> np.ndarray:
    with _reading(file):
        return np.load(file, mmap_mode="r")


def _read_arrays(file: Path) -> Arrays:
    with _reading(file), file.open("rb") as stream:
        return dict(np.load(stream))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        OSError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{file} is missing or damaged. Restore it, or copy the run's whole folder."
        ) from error
