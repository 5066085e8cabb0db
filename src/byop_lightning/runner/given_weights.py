"""`pretrained=`: the weights of an earlier run, or of a backbone alone."""

import logging
from collections import Counter
from pathlib import Path

from torch import Tensor

from byop_lightning.embedding.backbone import Backbone, check_fit, is_optional_weight
from byop_lightning.io.checkpoints import RECORD, objective_weights, read_checkpoint, read_weights
from byop_lightning.training.methods.base import Objective
from byop_lightning.utils.errors import require
from byop_lightning.utils.text import first_few

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]
_WRAPPERS = ("state_dict", "model_state_dict", "model")
"""Training scripts often save the weights under one of these keys, beside the optimiser's."""


def given_weights(path: Path, backbone: Backbone) -> Weights:
    """Read what the first stage starts from, under the names that an objective has for it."""
    if path.is_dir():
        path = path / "checkpoints" / "last.ckpt"
    require(path.is_file(), f"There is no checkpoint at {path}. Give a run's folder, or weights.")
    stored = read_weights(path)
    if RECORD in stored:
        weights = objective_weights(read_checkpoint(path))
        return {key: weights[key] for key in weights if key.split(".")[0] in Objective.handed_on}
    state = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), dict)), stored)
    tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    require(tensors, f"{path} holds no state dict. Save one with torch.save(network.state_dict()).")

    expected = backbone.state_dict()
    names = _names_in_backbone(list(tensors), list(expected))
    weights = {names[key]: value for key, value in tensors.items()}
    check_fit(expected, weights, allows_extra=True)
    unused = [key for key in tensors if names[key] not in expected]
    require(
        any(key in expected and not is_optional_weight(key) for key in weights),
        f"This backbone has no weights to take from {path}. Choose a backbone that trains.",
    )
    if unused:
        log.warning("The backbone has no place for these in %s: %s.", path, first_few(unused))
    return {f"backbone.{key}": weights[key] for key in weights if key in expected}


def _names_in_backbone(given: list[str], expected: list[str]) -> dict[str, str]:
    """Rename the `given` keys by the one change of their prefix that makes most of them fit.

    DDP puts `module.` before each key, for one, and a backbone may hold the network as `model`.
    """
    own_prefixes: dict[str, list[str]] = {}
    for key in expected:
        for prefix, rest in _splits(key)[:2]:
            own_prefixes.setdefault(rest, []).append(prefix)
    votes = Counter(
        (prefix, own)
        for key in given
        for prefix, rest in _splits(key)
        for own in own_prefixes.get(rest, [])
    )
    old, new = votes.most_common(1)[0][0] if votes else ("", "")
    return {key: new + key.removeprefix(old) if key.startswith(old) else key for key in given}


def _splits(key: str) -> list[tuple[str, str]]:
    """Return each way to cut a dotted `key` into a prefix and the rest, the empty prefix first."""
    starts = [0, *(place + 1 for place, character in enumerate(key) if character == ".")]
    return [(key[:start], key[start:]) for start in starts]
