"""Loading a pretrained model through transformers, timm or open_clip, as data only."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from byop_lightning.embedding import preprocessing
from byop_lightning.utils.errors import InputError

Layout = dict[str, Any]
"""Plain data: the model's `config`, whether it is `pooled`, and its `Preprocessing`."""
_OPEN_CLIP_FILES = ("open_clip_config.json", "open_clip_model.safetensors")
_OPEN_CLIP = "open_clip"


def load(name: str) -> tuple[nn.Module, Layout]:
    """Load the model `name`, with its weights."""
    from huggingface_hub.errors import GatedRepoError

    source = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")
    source = source if "/" in source or Path(source).is_dir() else f"timm/{source}"
    try:
        with _quietly():
            return _load(source)
    except GatedRepoError as error:
        raise InputError(
            f"The model {name} is gated. Ask for access at https://huggingface.co/{source}, and "
            "then log in with hf auth login, or set HF_TOKEN."
        ) from error
    except ConnectionError as error:
        raise InputError(f"Cannot load the model {name}: {error}") from error
    except Exception as error:  # The hub, safetensors and each model raise types of their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {name}: {reason} Set model.name to a Hugging Face name, a "
            "timm name, or a folder with an image model's config and safetensors weights."
        ) from error


def build(config: dict[str, Any]) -> nn.Module:
    """Make the model that a layout's `config` describes, with random weights."""
    if config["model_type"] == _OPEN_CLIP:
        return _open_clip_tower(config)
    import transformers

    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    return transformers.AutoModel.from_config(settings, trust_remote_code=False)


def renamed(model: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give `weights` the names that this version of transformers has for them in `model`."""
    with _quietly():
        loaded, report = type(model).from_pretrained(
            None,
            config=model.config,
            state_dict=weights,
            output_loading_info=True,
            use_kernels=False,
        )
    return {k: v for k, v in loaded.state_dict().items() if k not in report["missing_keys"]}


def _load(source: str) -> tuple[nn.Module, Layout]:
    # Left to itself, transformers would ask the hub to convert other weights, in the user's name.
    weights = ("model.safetensors", "model.safetensors.index.json")
    files = _Files(source)
    has_config = files.get("config.json")
    if has_config and any(map(files.get, weights)):
        return _load_transformers(source)
    config = files.get(_OPEN_CLIP_FILES[0])
    tensors = files.get(_OPEN_CLIP_FILES[1]) if config else None
    if config and tensors:
        return _load_open_clip(config, tensors)
    if files.hub_failure:
        raise ConnectionError(
            f"Its {'weights are' if has_config or config else 'config is'} not in the cache, and "
            f"the hub cannot be reached ({files.hub_failure}). Check the network, and run this "
            "again. Or set model.name to a folder that holds the model."
        )
    if has_config or config:
        raise ValueError(
            "It has no safetensors weights, and .bin files are pickles, which we do not open. If "
            "you trust it, load it yourself and save it with safe_serialization=True."
        )
    raise ValueError("No config was found there.")


class _Files:
    """The files of a folder, or of a hub's model.

    Attributes:
        hub_failure: Why the hub could not say whether it has a file, if it could not.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self.hub_failure: str | None = None

    def get(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        if Path(self.source).is_dir():
            path = Path(self.source, name)
            return path if path.is_file() else None
        try:
            return Path(hf_hub_download(self.source, name))
        except LocalEntryNotFoundError as error:
            self.hub_failure = str(error.__cause__ or error).strip().partition("\n")[0]
        except EntryNotFoundError:
            pass
        return None


def _load_transformers(source: str) -> tuple[nn.Module, Layout]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    if getattr(config, "model_args", None):  # timm records the head, and transformers drops it.
        config.model_args.pop("num_classes", None)
    if config.model_type == "vit_mae":  # Masking would hide a random three quarters of each image.
        config.mask_ratio = 0.0
    model, report = transformers.AutoModel.from_pretrained(
        source,
        config=config,
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # On a GPU it would fetch native code from the hub.
        dtype=torch.float32,
        output_loading_info=True,
    )
    if hasattr(config, "pretrained_cfg"):
        steps = preprocessing.of_timm(config.pretrained_cfg)
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        steps = preprocessing.of_transformers(processor)
    missing = sorted(report["missing_keys"])
    lacking = [key for key in missing if "pooler" not in key]
    if lacking:
        raise ValueError(f"Its weights do not fit its config: {lacking[0]} is missing.")
    # A pooler that the weights lack would be random, so the last layer stands in for it.
    return model, {"config": model.config.to_dict(), "pooled": not missing, **vars(steps)}


def _load_open_clip(config_file: Path, weights_file: Path) -> tuple[nn.Module, Layout]:
    from safetensors import safe_open

    stored = json.loads(config_file.read_bytes())
    settings = stored["model_cfg"]
    config = {key: settings[key] for key in ("embed_dim", "vision_cfg")}
    config |= {"model_type": _OPEN_CLIP, "quick_gelu": settings.get("quick_gelu", False)}
    model = _open_clip_tower(config)
    with safe_open(weights_file, "pt") as file:
        keys = [key for key in list(file.keys()) if key.startswith("visual.")]
        model.load_state_dict({key.removeprefix("visual."): file.get_tensor(key) for key in keys})
    return model, {"config": config, "pooled": True, **vars(preprocessing.of_open_clip(stored))}


def _open_clip_tower(config: dict[str, Any]) -> nn.Module:
    from open_clip import CLIP

    # open_clip builds no image tower without a text tower, so that one is as small as can be.
    text = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
    vision = config["vision_cfg"] | {"timm_model_pretrained": False}
    return CLIP(config["embed_dim"], vision, text, quick_gelu=config["quick_gelu"]).visual


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back what transformers says about weights and heads that we do not use."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
