"""How a project turns images into features and labels, and what its report says of its run."""

from dataclasses import dataclass, field
from typing import Any, Self

from byop_lightning.embedding.extraction import Extraction
from byop_lightning.io.images.viewing import PixelRanges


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

    @classmethod
    def of_json(cls, record: dict[str, Any]) -> Self:
        model = record["model"]
        if model:
            model = Model(**model | {"extraction": Extraction(**model["extraction"])})
        return cls(**record | {"model": model})

    @classmethod
    def in_checkpoint(cls, record: dict[str, Any]) -> Self:
        """Read the settings in a checkpoint's `record`."""
        config = record["config"]
        fit = record["findings"].get("fit")
        return cls.of_config(
            config,
            has_backbone=config["choices"]["backbone"] != "features",
            has_heads=not (fit and fit["is_final"] and fit["index"]),
            marks_doubts=fit is not None,
            is_benchmark="ir" in config["data"],
            pixel_ranges=record["pixel_ranges"],
        )

    @property
    def grouping(self) -> dict[str, Any]:
        """The arguments with which a reader finds the groups of a later batch."""
        return {"group_column": self.group_column, "group_pattern": self.group_pattern}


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
