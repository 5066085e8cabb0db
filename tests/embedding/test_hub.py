"""A model that the hub does not give is refused with the true cause."""

from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

from byop_lightning import InputError, PretrainedBackbone


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (GatedRepoError("401 Client Error.\n\nPlease log in.", response=Mock()), "gated.*log in"),
        (LocalEntryNotFoundError("No route"), "weights are not in the cache.*No route"),
        (EntryNotFoundError("404"), "no safetensors weights"),
    ],
)
def test_the_cause_is_named(error, message, monkeypatch):
    def download(model, name):
        if name != "config.json":
            raise error
        return str(Path(name))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=message):
        PretrainedBackbone("lab/model")
