"""What a finished run's checkpoint says about its project."""

from typing import Any

from byop_lightning.project.contents import Model, Settings
from byop_lightning.utils.extraction import Extraction


def settings_in(record: dict[str, Any]) -> Settings:
    """Read the settings from a checkpoint's `record`. Any frozen model is the one that it holds."""
    config = record["config"]
    result = record["result"]
    fit = record["findings"].get("fit")
    model = None
    if "frozen_weights" in result:
        from byop_lightning.embedding.preprocessing import preprocessing_in
        from byop_lightning.embedding.weights import hash_weights

        preprocessing = preprocessing_in(result["architecture"])
        model = Model(
            name=config["model"]["name"],
            weights_hash=hash_weights(result["frozen_weights"]),
            framing=list(preprocessing.framing(config["model"]["side"], config["model"]["crop"])),
            crop=config["model"]["crop"],
            extraction=Extraction(**record["extraction"]),
            is_in_checkpoint=True,
        )
    return Settings.of_config(
        config,
        model=model,
        has_backbone=config["choices"]["backbone"] != "features",
        has_heads=not (fit and fit["is_final"] and fit["index"]),
        marks_doubts=fit is not None,
        is_benchmark="ir" in config["data"],
        pixel_ranges=record["pixel_ranges"],
    )
