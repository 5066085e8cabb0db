"""The LightningDataModule behind every data set."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor

from byop_lightning.embedding.encoders import FeatureEncoder, Images, PixelEncoder
from byop_lightning.io.images.decoding import ImageSource
from byop_lightning.io.listing import Listing
from byop_lightning.io.walking import PassedOver
from byop_lightning.training.data.batches import Batching, EvalBatches, TrainBatches
from byop_lightning.training.data.views import ImageViews
from byop_lightning.utils.blocks import rows_of, spilling
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.labels import JUNK_LABEL
from byop_lightning.utils.storage import digest

log = logging.getLogger(__name__)

MAX_SHARE_OF_FREE_MEMORY = 0.25
"""Images that need more of a GPU's free memory stay on the host, and are streamed."""


@dataclass
class ImageSet:
    images: Images
    ids: list[str]
    classes: np.ndarray
    """Base classes come first, then novel ones. -1 where the class is not known."""
    features: np.ndarray | None = None
    """[N, D], if the user gave them. An image may then be None."""


@dataclass
class Catalog:
    """What a data set holds. The classes of `unlabeled` are for scoring alone."""

    labeled: ImageSet
    unlabeled: ImageSet
    base_names: list[str]
    novel_names: list[str] = field(default_factory=list)
    test: ImageSet | None = None

    def as_listing(self) -> Listing:
        """List the labelled images, and then the unlabelled ones."""
        names = [*self.base_names, *self.novel_names, ""]  # A class of -1 picks the last.
        return Listing(
            ids=self.labeled.ids + self.unlabeled.ids,
            images=[*self.labeled.images, *self.unlabeled.images],
            labels=[names[x] for x in self.labeled.classes] + [""] * len(self.unlabeled.ids),
            truth=[""] * len(self.labeled.ids) + [names[x] for x in self.unlabeled.classes],
        )


class DiscoveryDataModule(LightningDataModule):
    """Holds the images, on the training device if they fit. A subclass writes `catalog`.

    Args:
        side: Of the square to which images are decoded.
        channels: 1 or 3.
        batch_size: Over all ranks.
        seed: Of the order and the augmentation.

    Attributes:
        encoder: Replace it before `setup` to train on a frozen backbone's features.
        batching: How the current stage draws its batches.
        mean: Of each input channel, for the backbone. Like those below, `setup` sets it.
        std: Of each input channel.
        inputs: The labelled images, then the unlabelled ones.
        labels: What training sees of them: the base class, or -1.
        truth: The classes of the unlabelled images, or -1. Only scores and the oracle read it.
        skipped: The reason for each file that could not be read.
        passed_over: What lies among the images, and was not taken for one.
        junk_ids: The unlabelled images that the user's table calls junk.
        groups_by_id: The burst or patient of each image that has one.
        listed: What a reader listed, with the user's own columns.
        shares_pixel_range: Whether images of more than 8 bits get one range of brightness.
    """

    def __init__(
        self,
        side: int = 64,
        channels: int = 3,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require(side >= 4, f"data.side must be at least 4, not {side}.")
        self.side = side
        self.channels = channels
        self.encoder: PixelEncoder | FeatureEncoder = PixelEncoder(side, channels)
        self.batching = Batching(ImageViews(), batch_size, seed)
        self.skipped: dict[str, str] = {}
        self.passed_over = PassedOver()
        self.junk_ids: set[str] = set()
        self.groups_by_id: dict[str, str] = {}
        self.listed: Listing | None = None
        self.shares_pixel_range = False
        self.test: ImageSet | None = None
        self.test_inputs: Tensor | None = None
        self._is_set_up = False

    def catalog(self) -> Catalog:
        raise NotImplementedError

    @cached_property
    def listing(self) -> Catalog:
        """The catalog, before any image is skipped."""
        return self.catalog()

    def pixel_statistics(self, pixels: Tensor) -> tuple[list[float], list[float]]:
        """The mean and deviation of each channel of uint8 `pixels` [N, channels, side, side]."""
        sample = pixels[:: max(1, pixels.numel() // 10**7)].numpy() / 255
        mean = sample.mean(axis=(0, 2, 3))
        std = sample.std(axis=(0, 2, 3)).clip(0.01)
        return mean.round(4).tolist(), std.round(4).tolist()

    def measure_pixels(self) -> None:
        """Choose the one range of brightness for deep pixels, unless that is done."""
        catalog = self.listing
        if self.shares_pixel_range and self.encoder.ranges is None:
            self.encoder.measure([*catalog.labeled.images, *catalog.unlabeled.images])

    def setup(self, stage: str | None = None) -> None:
        if self._is_set_up:
            return
        catalog = self.listing
        self.measure_pixels()
        self.labeled, labeled_inputs = self._encode(catalog.labeled)
        self.unlabeled, unlabeled_inputs = self._encode(catalog.unlabeled)
        if len(unlabeled_inputs) < 2:
            raise InputError(
                f"Discovery needs at least 2 unlabelled images, and {len(unlabeled_inputs)} could "
                "be read. Check the path, and any files named above."
            )
        if catalog.test:
            self.test, self.test_inputs = self._encode(catalog.test)
        self._number_classes(catalog)
        self.labels = np.concatenate([self.labeled.classes, np.full(len(unlabeled_inputs), -1)])
        if unlabeled_inputs.dim() == 2:
            features = spilling((len(self.labels), unlabeled_inputs.shape[1]), np.float32)
            self.inputs = torch.cat(
                [labeled_inputs, unlabeled_inputs], out=torch.from_numpy(features)
            )
            self.mean = features.mean(axis=0, dtype=np.float64).tolist()
            # One deviation for all entries keeps the angles between centred features.
            variance = features[:: 1 + len(features) // 100_000].var(axis=0).mean()
            self.std = [max(1e-6, float(np.sqrt(variance)))] * len(self.mean)
        else:
            self.inputs = torch.cat([labeled_inputs, unlabeled_inputs])
            self.mean, self.std = self.pixel_statistics(self.inputs)
        self._is_set_up = True

    def skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        log.warning("Skipped %s: %s", name, reason)

    def _encode(self, part: ImageSet) -> tuple[ImageSet, Tensor]:
        if part.features is not None:
            return part, torch.from_numpy(part.features)
        inputs, failures = self.encoder(part.images)
        if not failures:
            return part, inputs
        for row in sorted(failures):
            self.skip(part.ids[row], failures[row])
        kept = [row for row in range(len(part.ids)) if row not in failures]
        images = [part.images[row] for row in kept]
        ids = [part.ids[row] for row in kept]
        read = torch.from_numpy(rows_of(inputs.numpy(), kept))
        return ImageSet(images, ids, part.classes[kept]), read

    def _number_classes(self, catalog: Catalog) -> None:
        """Close the gaps left by classes whose images were all skipped."""
        names = catalog.base_names + catalog.novel_names
        split = len(catalog.base_names)
        base = np.unique(self.labeled.classes)
        novel = np.setdiff1d(self.unlabeled.classes, [-1, *base])
        self.base_names = [names[i] for i in base]
        self.novel_names = [names[i] for i in novel]
        if len(base) == split and len(novel) == len(names) - split:
            return
        numbers = np.full(len(names) + 1, -1)
        numbers[np.r_[base, novel]] = np.arange(len(base) + len(novel))
        self.labeled = replace(self.labeled, classes=numbers[self.labeled.classes])
        self.unlabeled = replace(self.unlabeled, classes=numbers[self.unlabeled.classes])
        if self.test:
            self.test = replace(self.test, classes=numbers[self.test.classes])

    def adopt_base_classes(self, base_names: list[str]) -> None:
        """Number the classes as a network with these base classes does, after `setup`.

        Any other base class of this data is then not scored, and its labelled images are left out.
        """
        novel_names = [name for name in self.novel_names if name not in base_names]
        places = {name: place for place, name in enumerate(base_names + novel_names)}
        names = [*self.base_names, *self.novel_names]
        numbers = np.array([*(places.get(name, -1) for name in names), -1])
        kept = np.flatnonzero(numbers[self.labeled.classes] >= 0)
        self.inputs = self.inputs[np.r_[kept, self.num_labeled : len(self.inputs)]]
        self.labeled = ImageSet(
            images=[self.labeled.images[row] for row in kept.tolist()],
            ids=[self.labeled.ids[row] for row in kept],
            classes=numbers[self.labeled.classes[kept]],
        )
        self.unlabeled = replace(self.unlabeled, classes=numbers[self.unlabeled.classes])
        if self.test:
            self.test = replace(self.test, classes=numbers[self.test.classes])
        self.labels = np.r_[self.labeled.classes, np.full(len(self.truth), -1)]
        self.base_names = base_names
        self.novel_names = novel_names

    @property
    def input_width(self) -> int:
        """The channels of an image, or the entries of a feature."""
        if self.listing.unlabeled.features is not None:
            return self.listing.unlabeled.features.shape[1]
        if isinstance(self.encoder, FeatureEncoder):
            return self.encoder.feature_dim
        return self.channels

    @property
    def has_features(self) -> bool:
        """Whether the data is embeddings already, so that no model runs."""
        return self.listing.unlabeled.features is not None

    @property
    def num_base(self) -> int:
        return len(self.base_names)

    @property
    def num_labeled(self) -> int:
        return len(self.labeled.ids)

    @property
    def groups(self) -> np.ndarray:
        """Each training image's group, or an empty string, the labelled ones first."""
        ids = [*self.labeled.ids, *self.unlabeled.ids]
        return np.array([self.groups_by_id.get(name, "") for name in ids], object)

    @property
    def truth(self) -> np.ndarray:
        return self.unlabeled.classes

    @property
    def base_sizes(self) -> np.ndarray:
        return np.bincount(self.labeled.classes, minlength=self.num_base)

    @property
    def novel_sizes(self) -> np.ndarray:
        """The true sizes of the novel classes. Empty without a truth."""
        return np.bincount(self.truth[self.truth >= self.num_base] - self.num_base)

    @property
    def unlabeled_per_batch(self) -> int:
        """How many unlabelled images a training batch holds on average, over all ranks."""
        batches = TrainBatches(self.inputs, self.labels, self.batching, epoch=lambda: 0)
        return round(batches.batch_size * batches.unlabeled_share)

    def as_listing(self) -> Listing:
        """List the labelled and the unlabelled images that `setup` could read."""
        catalog = Catalog(self.labeled, self.unlabeled, self.base_names, self.novel_names)
        listing = catalog.as_listing()
        listing.labels = [
            JUNK_LABEL if name in self.junk_ids else label
            for name, label in zip(listing.ids, listing.labels, strict=True)
        ]
        listing.groups = self.groups.tolist()
        if self.listed:
            rows = {name: row for row, name in enumerate(self.listed.ids)}
            listing.columns = self.listed.columns.take([rows[name] for name in listing.ids])
        if self.unlabeled.features is not None:
            listing.features = self.inputs.cpu().numpy()
        return listing

    def fingerprint(self, labeled_only: bool = False) -> str:
        """Hash the inputs and labels that training sees."""
        rows = slice(self.num_labeled if labeled_only else None)
        return digest(self.inputs[rows].cpu().numpy(), self.labeled.classes)

    def identity(self, by_size: bool = False) -> str:
        """Like `fingerprint`, but the same on a machine that rounds features differently.

        Args:
            by_size: Tell files apart by their sizes alone, as a checkpoint of format 1 does.
        """
        encoder = self.encoder
        if isinstance(encoder, PixelEncoder):
            return self.fingerprint()

        def mark(image: ImageSource) -> str | int:
            if isinstance(image, Path):
                return image.stat().st_size if by_size else encoder.keys[image]
            return digest(image)

        marks = [mark(image) for part in (self.labeled, self.unlabeled) for image in part.images]
        return digest(marks, self.labeled.classes, encoder.model_fingerprint)

    @property
    def _device(self) -> torch.device | None:
        return self.trainer.strategy.root_device if self.trainer else None

    def _on_training_device(self, inputs: Tensor) -> Tensor:
        device = self._device or inputs.device
        if device.type == "cuda" and inputs.device != device:
            free_bytes = torch.cuda.mem_get_info(device)[0]
            if inputs.nbytes > MAX_SHARE_OF_FREE_MEMORY * free_bytes:
                return inputs
        return inputs.to(device)

    def train_dataloader(self) -> TrainBatches:
        self.inputs = self._on_training_device(self.inputs)
        batches = TrainBatches(
            self.inputs,
            self.labels,
            self.batching,
            epoch=lambda: self.trainer.current_epoch if self.trainer else 0,
        )
        self.batching.views.device = self._device
        self.batching.views.prepare(self.inputs, batches.unlabeled)
        return batches

    def predict_dataloader(self) -> EvalBatches:
        """Return the unlabelled training images."""
        self.inputs = self._on_training_device(self.inputs)
        pool = slice(self.num_labeled, None)
        return EvalBatches(self.inputs[pool], self.labels[pool])

    def val_dataloader(self) -> list[EvalBatches]:
        """Return the unlabelled training images, and then the test set if there is one."""
        loaders = [self.predict_dataloader()]
        if self.test_inputs is not None:
            loaders.append(EvalBatches(self._on_training_device(self.test_inputs)))
        return loaders

    def test_dataloader(self) -> list[EvalBatches]:
        """Return the same. The paper's protocols score both sets, and choose nothing by them."""
        return self.val_dataloader()


def data_of(trainer: Trainer) -> DiscoveryDataModule:
    """Return the data module of a callback's `trainer`, which must be one of ours."""
    data = getattr(trainer, "datamodule", None)
    require(isinstance(data, DiscoveryDataModule), "Pass a DiscoveryDataModule to the Trainer.")
    return data  # type: ignore[return-value]
