"""Backbones from Hugging Face, timm or a local folder, all loaded through transformers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.networks.backbones import Backbone
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import digest


class PretrainedBackbone(Backbone):
    """A pretrained image model, which maps images in [0, 1] to one feature each.

    Args:
        name: A Hugging Face name, a timm name or a local folder. Weights must be safetensors.
        side: Images are resized to this many pixels a side.
        lr_scale: Its learning rate when fine-tuned, as a share of the heads'.
        architecture: The `architecture` of an earlier instance. With it nothing is downloaded,
            and the caller loads the weights.
    """

    def __init__(
        self, name: str, side: int = 224, lr_scale: float = 0.01, architecture: str | None = None
    ) -> None:
        if architecture is None:
            model, architecture = _load(name)
        else:
            model = _build(json.loads(architecture)["config"])
        layout = json.loads(architecture)
        super().__init__(layout["mean"], layout["std"])
        self.name, self.side, self.architecture = name, side, architecture
        self.lr_scale = lr_scale
        self.model: Any = getattr(model, "vision_model", model)
        self.pooled = layout["pooled"]
        if not self.pooled:
            self.model.pooler = None
        try:
            with torch.no_grad():
                self.feature_dim = self.eval()(torch.zeros(1, 3, side, side)).shape[-1]
        except (ValueError, RuntimeError, TypeError, AssertionError) as error:
            raise InputError(
                f"The model {name} does not take images of {side} x {side} pixels. "
                "Set model.side to the size that it was trained on."
            ) from error
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [N, channels, height, width] to features [N, D]."""
        if images.shape[-2:] != (self.side, self.side):
            images = F.interpolate(images, (self.side, self.side), mode="bicubic", antialias=True)
        pixels = self.standardize(images).to(self.model.dtype)
        output = self.model(pixel_values=pixels)
        return output.pooler_output.flatten(1) if self.pooled else output.last_hidden_state[:, 0]

    def early_parameters(self) -> list[nn.Parameter]:
        """All that come before the last stage, or before a transformer's last block."""
        parameters = list(self.model.parameters())
        places = {parameter: place for place, parameter in enumerate(parameters)}
        timm_model = getattr(self.model, "timm_model", None)
        if len(stages := getattr(timm_model, "feature_info", [])) > 1:
            # timm names the module that ends each stage, which may be an activation.
            modules = dict(self.model.timm_model.named_modules())
            through = list(modules)[: list(modules).index(stages[-2]["module"])]
            early = [each for name in through for each in modules[name].parameters(recurse=False)]
            early += modules[stages[-2]["module"]].parameters()
            return parameters[: max(places[each] for each in early) + 1]
        lists = [
            module
            for module in self.model.modules()
            if isinstance(module, nn.ModuleList | nn.Sequential) and len(module)
        ]
        require(lists, f"Cannot find the last stage of {self.name}. Choose another experiment.")
        blocks = max(lists, key=lambda module: sum(p.numel() for p in module.parameters()))
        return parameters[: places[next(blocks[-1].parameters())]]

    def fingerprint(self) -> str:
        """Hash all that determines the features."""
        weights = [value.float().cpu().numpy() for value in self.state_dict().values()]
        config = json.loads(self.architecture)["config"]
        settings = {key: config[key] for key in config if not key.startswith(("_", "transformers"))}
        return digest(self.side, self.pooled, settings, *weights)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back what transformers says about weights and heads that we do not use."""
    from transformers import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@_quietly()
def _load(name: str) -> tuple[nn.Module, str]:
    import transformers

    source = name if "/" in name or Path(name).is_dir() else f"timm/{name}"
    try:
        model, report = transformers.AutoModel.from_pretrained(
            source,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        if hasattr(model.config, "pretrained_cfg"):
            mean, std = model.config.pretrained_cfg["mean"], model.config.pretrained_cfg["std"]
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(
                source, trust_remote_code=False
            )
            mean, std = processor.image_mean, processor.image_std
    except Exception as error:  # The hub, safetensors and each model raise types of their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {name}: {reason} Set model.name to a Hugging Face name, a "
            "timm name, or a folder with an image model's config and safetensors weights."
        ) from error
    missing = sorted(report["missing_keys"])
    if lacking := [key for key in missing if "pooler" not in key]:
        raise InputError(f"The weights of {name} do not fit its config: {lacking[0]} is missing.")
    # A pooler that the weights lack would be random, so the class token stands in for it.
    layout = {"config": model.config.to_dict(), "mean": mean, "std": std, "pooled": not missing}
    return model, json.dumps(layout, default=str)


def _build(config: dict[str, Any]) -> nn.Module:
    import transformers

    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    return transformers.AutoModel.from_config(settings, trust_remote_code=False)
