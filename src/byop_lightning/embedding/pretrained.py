"""A pretrained image model as a backbone."""

import json
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding import loading
from byop_lightning.embedding.backbone import (
    Backbone,
    check_fit,
    hash_weights,
    parameters_before_last_stage,
)
from byop_lightning.embedding.preprocessing import preprocessing_in
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import digest

LUMINANCE = (0.299, 0.587, 0.114)


class PretrainedBackbone(Backbone):
    """Wraps a pretrained image model, which maps images in [0, 1] to one feature each.

    Args:
        name: A Hugging Face name, a timm name or a local folder, for transformers, timm or
            open_clip. Weights must be safetensors.
        side: Images are resized to this many pixels a side. `"auto"` is the model's own size.
        lr_scale: Its learning rate when fine-tuned, as a share of the heads'.
        architecture: The `architecture` of an earlier instance. With it nothing is downloaded,
            and the caller loads the weights.
        crop: Whether files are cropped as in the model's own pipeline, and not squeezed whole.

    Attributes:
        framing: How a file's picture becomes its input.
    """

    takes_raw_input = True

    def __init__(
        self,
        name: str,
        side: int | str = "auto",
        lr_scale: float = 0.01,
        architecture: str | None = None,
        crop: bool = False,
    ) -> None:
        require(not isinstance(lr_scale, str), f"lr_scale must be a number, not {lr_scale}.")
        if architecture is None:
            model, layout = loading.load(name)
            architecture = json.dumps(layout, default=str)
        else:
            model = loading.build(json.loads(architecture)["config"])
        steps = preprocessing_in(architecture)
        super().__init__(steps.mean, steps.std)
        self.name = name
        self.architecture = architecture
        self.lr_scale = lr_scale
        self.crop = crop
        self.framing = steps.framing(side, crop)
        self.order = list(steps.order)
        self.side = self.framing.side
        self.model: Any = getattr(model, "vision_model", model)
        self.pooled = json.loads(architecture)["pooled"]
        if not self.pooled:
            self.model.pooler = None
        self.has_class_token = any("cls_token" in key for key in self.model.state_dict())
        self.feature_dim = self._try_side(steps.side)
        self.train()

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Add the architecture, so that a checkpoint loads with no download."""
        named = {"lr_scale": self.lr_scale, "architecture": self.architecture, "crop": self.crop}
        return (self.name, self.side), named

    def _try_side(self, own_side: int) -> int:
        """Return the length of a feature."""
        try:
            with torch.no_grad():
                return self.eval()(torch.zeros(1, 3, self.side, self.side)).shape[1]
        except Exception as error:  # Each model raises types of its own.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The model {self.name} gives no features for an image ({reason}). Set model.name "
                "to an image encoder, or model.side to the size that it was trained on."
                if self.side == own_side
                else f"The model {self.name} does not take images of {self.side} x {self.side} "
                f"pixels. Set model.side to {own_side}, the size that it was trained on."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [N, channels, height, width] to features [N, D]."""
        pixels = self.pixels_of(images)
        if not hasattr(self.model, "config"):  # An image tower of open_clip's.
            features = self.model(pixels)
            return features[0] if isinstance(features, tuple) else features
        output = self.model(pixel_values=pixels, **self._patches_in_order(pixels))
        if self.pooled and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.dim() == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self.has_class_token else states.mean(dim=1)

    def pixels_of(self, images: Tensor) -> Tensor:
        """Resize and standardise `images` [N, channels, height, width] for the model."""
        if images.shape[-2:] != (self.side, self.side):
            images = F.interpolate(images, (self.side, self.side), mode="bicubic", antialias=True)
        if images.shape[1] == 3 and len(self.mean) == 1:
            images = (images * images.new_tensor(LUMINANCE)[:, None, None]).sum(1, keepdim=True)
        elif images.shape[1] == 3 and self.order != [0, 1, 2]:
            images = images[:, self.order]
        return self.standardize(images).to(next(self.model.parameters()).dtype)

    def _patches_in_order(self, pixels: Tensor) -> dict[str, Tensor]:
        """Keep an MAE from shuffling its patches at random."""
        if self.model.config.model_type != "vit_mae":
            return {}
        count = (self.side // self.model.config.patch_size) ** 2
        return {"noise": torch.arange(count, device=pixels.device).expand(len(pixels), -1)}

    def early_parameters(self) -> list[nn.Parameter]:
        return parameters_before_last_stage(self.model)

    def load_stored(self, weights: dict[str, Tensor]) -> None:
        """Load a checkpoint's `weights`, which an older transformers may have named otherwise."""
        if weights.keys() != self.state_dict().keys() and hasattr(self.model, "config"):
            theirs = {
                k.removeprefix("model."): v for k, v in weights.items() if k.startswith("model.")
            }
            renamed = loading.renamed(self.model, theirs)
            weights = {name: weights[name] for name in ("mean", "std")}
            weights |= {f"model.{key}": value for key, value in renamed.items()}
        check_fit(self.state_dict(), weights)
        self.load_state_dict(weights)

    def weights_hash(self) -> str:
        """Hash the weights alone, whatever names and order a library's version gives them."""
        return hash_weights(self.state_dict())

    def fingerprint(self) -> str:
        """Hash the network, its weights and the size of its input."""
        weights = [value.float().cpu().numpy() for value in self.state_dict().values()]
        config = json.loads(self.architecture)["config"]
        settings = {key: config[key] for key in config if not key.startswith(("_", "transformers"))}
        return digest(self.side, self.pooled, settings, *weights)
