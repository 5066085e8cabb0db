"""Any network of timm's as a backbone that trains from scratch."""

import difflib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.embedding.backbone import Backbone, parameters_before_last_stage
from byop_lightning.utils.errors import InputError, require

MIN_INPUT_SIZE = 32
"""Most of timm's networks halve an image five times."""


class TimmBackbone(Backbone):
    """Embeds images by a timm network without its classifier. Nothing is downloaded.

    Args:
        name: One of `timm.list_models()`.
        side: Of the images.
        input_size: Images are resized to this many pixels a side. By default that is their own
            side, but at least 32, or else the network's usual size if it cannot take them.
        **options: For `timm.create_model`, such as `patch_size` or `drop_path_rate`.

    Examples:
        >>> backbone = TimmBackbone(mean=[0.5], std=[0.25], name="resnet10t", side=8)
        >>> backbone.input_size, backbone.feature_dim
        (32, 512)
    """

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        name: str | None,
        side: int = 32,
        input_size: int | None = None,
        **options: Any,
    ) -> None:
        import timm

        super().__init__(mean, std)
        require(name, "backbone=timm needs backbone.name=NAME, such as resnet18.")
        name = str(name)
        if ":" in name or not timm.is_model(name):
            close = difflib.get_close_matches(name, timm.list_models(), 1)
            hint = f"Did you mean {close[0]}?" if close else "timm.list_models() lists them."
            raise InputError(f"timm has no network {name}. {hint}")
        require(
            not options.keys() & {"pretrained", "checkpoint_path", "pretrained_cfg"},
            "backbone=timm trains from scratch. Give weights as pretrained=FILE, or fine-tune a "
            "published model with backbone=pretrained model.name=NAME.",
        )
        usual = timm.get_pretrained_cfg(name, allow_unregistered=True)
        takes_size = bool(usual and usual.fixed_input_size)
        sizes = [max(side, MIN_INPUT_SIZE), usual.input_size[-1] if usual else 224]
        for size in [input_size] if input_size else sizes:
            self.input_size = size
            arguments = {"img_size": size, **options} if takes_size else options
            try:
                self.model = timm.create_model(name, num_classes=0, in_chans=len(mean), **arguments)
                with torch.no_grad():
                    self.feature_dim = self.eval()(torch.zeros(1, len(mean), side, side)).shape[1]
            except Exception as error:  # Each network raises types of its own.
                reason = str(error).strip().partition("\n")[0]
            else:
                self.train()
                return
        raise InputError(
            f"timm's {name} does not work on images of {size} x {size} pixels ({reason}). Check "
            "backbone.input_size, and the other settings under backbone."
        )

    def forward(self, images: Tensor) -> Tensor:
        size = (self.input_size, self.input_size)
        if images.shape[-2:] != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        return self.model(images)

    def early_parameters(self) -> list[nn.Parameter]:
        return parameters_before_last_stage(self.model)
