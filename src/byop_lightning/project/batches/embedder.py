"""Turning new images into features, in the way that a project's own were made."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from byop_lightning.embedding.extraction import POOLED, Extraction, describe_output
from byop_lightning.io.checkpoints import RECORD, read_checkpoint
from byop_lightning.io.images.viewing import Framing
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.store.settings import Model, Settings
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute, cache_root, check_writable

if TYPE_CHECKING:
    from byop_lightning.embedding.encoders import Encoder, FeatureEncoder
    from byop_lightning.embedding.pretrained import PretrainedBackbone
    from byop_lightning.training.trained import TrainedRun

log = logging.getLogger(__name__)


def describe_model(encoder: "FeatureEncoder") -> Model:
    """Note what a project must know to use this model again."""
    backbone = encoder.backbone
    return Model(
        name=backbone.name,
        weights_hash=backbone.weights_hash(),
        framing=list(backbone.framing),
        crop=backbone.crop,
        extraction=encoder.extraction,
    )


class Embedder:
    """Loads a project's networks when they are first needed.

    Args:
        features: The output that the project has chosen since it began, if it has.
        model: Where the pretrained model is now, if not where the project last saw it.
        accelerator: By default `cpu` if the run said so, and otherwise `auto`.
        cache_dir: By default the run's own, if this machine has it.
        trust: Packages whose classes the run's checkpoint may name, separated by commas.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        *,
        features: str | None = None,
        model: str | Path | None = None,
        accelerator: str | None = None,
        cache_dir: str | Path | None = None,
        trust: str | None = None,
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.trust = trust
        self.extraction = settings.model.extraction if settings.model else Extraction()
        if features:
            self.extraction = replace(self.extraction, features=features, keeps_candidates=True)
        is_folder = model is not None and absolute(model).is_dir()
        self.model_name = model and str(absolute(model) if is_folder else model)
        require(
            not model or settings.model,
            "This run has no pretrained model, so model.name has no use. Leave it out.",
        )
        # The run may come from a machine with another kind of GPU and other folders.
        self.accelerator = accelerator or ("cpu" if settings.accelerator == "cpu" else "auto")
        require(
            self.accelerator in ("auto", "cpu", "cuda", "mps"),
            f"accelerator must be auto, cpu, cuda or mps, not {accelerator}.",
        )
        has_own_cache = settings.cache_dir and os.access(settings.cache_dir, os.W_OK)
        own_cache = settings.cache_dir if has_own_cache else None
        self.cache_dir = absolute(cache_dir) if cache_dir else own_cache

    @cached_property
    def trained(self) -> "TrainedRun":
        """The networks that the run trained."""
        from byop_lightning.training.trained import TrainedRun

        return TrainedRun(self.folder.checkpoint, trust=self.trust, accelerator=self.accelerator)

    @cached_property
    def encoder(self) -> "Encoder":
        """What turns images into the inputs of the heads: features, or pixels of one size."""
        model = self.settings.model
        require(
            model or self.settings.has_backbone,
            "This run was given features, so it cannot read images. Embed them as you did the "
            "others, and give the .npy, .npz or .parquet file.",
        )
        from byop_lightning.embedding.encoders import FeatureEncoder, PixelEncoder

        encoder: Encoder
        if model:
            check_writable(cache_root(self.cache_dir), "cache_dir")
            backbone = self._load(model)
            backbone.framing = Framing(*model.framing)
            encoder = FeatureEncoder(
                backbone, self.cache_dir, self.accelerator, self.settings.precision
            ).extracting(self.extraction)
        else:
            encoder = PixelEncoder(self.trained.side, self.trained.channels)
        encoder.ranges = self.settings.pixel_ranges
        return encoder

    def inputs(self, images: Sequence[Any]) -> tuple[np.ndarray, dict[int, str]]:
        """Encode `images`, and give the reason for each that could not be read."""
        inputs, failures = self.encoder(images)
        return inputs.numpy(), failures

    @property
    def is_rounded(self) -> bool:
        """Whether `inputs` come from a model that computes in half precision."""
        return getattr(self.encoder, "precision", "float32") == "bfloat16"

    def exact_inputs(self, images: Sequence[Any]) -> np.ndarray:
        """Encode `images` that could be read once more, in float32."""
        return cast("FeatureEncoder", self.encoder).in_float32()(images).inputs.numpy()

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """Turn what `inputs` gave into features, [N, D]."""
        return self.trained.features(inputs) if self.settings.has_backbone else inputs

    def settings_now(self) -> Settings:
        """Return the settings with where the model was found, and with any new range of pixels."""
        if "encoder" not in vars(self):
            return self.settings
        model = self.settings.model
        if model and self.model_name and self.model_name != model.name:
            model = replace(model, name=str(self.model_name), is_in_checkpoint=False)
        return replace(self.settings, model=model, pixel_ranges=self.encoder.ranges)

    def check_given(self, features: np.ndarray, width: int) -> None:
        """Refuse `features` [N, D] that cannot be of the kind that the project has."""
        require(
            not self.settings.has_backbone,
            "This run trained on pixels. Give it images, not features.",
        )
        require(
            self.extraction.features == POOLED,
            f"This run's features are {describe_output(self.extraction.features)}, so give it the "
            "images. A run that is to take the features of embed needs model.features=pooled.",
        )
        require(
            features.shape[1] == width,
            f"These features have {features.shape[1]} columns, and the run's had {width}. Embed "
            "them with the same model.",
        )

    def _load(self, model: Model) -> "PretrainedBackbone":
        import torch

        from byop_lightning.embedding.pretrained import PretrainedBackbone

        side = model.framing[0]
        name = self.model_name or model.name
        with torch.random.fork_rng(devices=[]):
            if model.is_in_checkpoint and name == model.name:
                result = read_checkpoint(self.folder.checkpoint)[RECORD]["result"]
                backbone = PretrainedBackbone(name, side, architecture=result["architecture"])
                backbone.load_stored(result["frozen_weights"])
                return backbone
            if Path(name).is_absolute() and not Path(name).is_dir():
                raise InputError(
                    f"The run's model, {name}, is not there. Say where it is with model.name=DIR."
                )
            backbone = PretrainedBackbone(name, side)
        require(
            backbone.weights_hash() == model.weights_hash,
            f"The model {name} has other weights than {model.name} had when it embedded this "
            "run's images, so the features would not compare. Give that model as model.name, or "
            "start a new run.",
        )
        return backbone
