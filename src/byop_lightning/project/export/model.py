"""Exporting what `predict` does, as a folder that runs without this package."""

import inspect
import logging
from pathlib import Path
from types import ModuleType

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import nn

from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.exporting import Columns, KernelHead, write_onnx
from byop_lightning.io.images import decoding, formats, viewing
from byop_lightning.io.images.viewing import Framing, PixelRanges
from byop_lightning.project.batches.embedder import Embedder
from byop_lightning.project.estimates.forecast import Forecaster
from byop_lightning.project.export import classify
from byop_lightning.project.export.dataset import write_whole
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import write_json, write_text
from byop_lightning.utils.text import counted

log = logging.getLogger(__name__)

READER = "image_reading"
"""The package in an export that reads images."""
PRECISIONS = (0.8, 0.9, 0.95, 0.99)
"""The README gives the threshold for each of these."""


def export_model(workspace: Workspace, embedder: Embedder, out: Path) -> None:
    """Write `model.onnx`, `classes.txt`, a program and a README into the new folder `out`."""
    settings = embedder.settings
    require(
        settings.model or settings.has_backbone,
        "This run was given features, so it has no model that reads images. Run on the images "
        "themselves, with this run's dataset.csv as data=table.",
    )
    labels = workspace.current_labels()
    encoder = embedder.encoder
    layers: list[nn.Module] = []
    first = None
    if isinstance(encoder, FeatureEncoder):
        extractor, columns = encoder.network()
        if isinstance(extractor, nn.Module):
            layers.append(extractor)
        else:
            first = extractor
        layers.append(Columns(columns))
        framing = encoder.backbone.framing
    else:
        framing = Framing(embedder.trained.side)

    forecaster = None if workspace.asks_heads else workspace.forecaster()
    if forecaster:
        layers += [embedder.trained.method.backbone] if settings.has_backbone else []
        layers.append(_head_of(forecaster))
        class_ids = forecaster.class_ids
    else:
        # A class's id is one more than the heads' choice. The junk gets no output.
        homes = labels.state.homes(embedder.trained.numbering + 1)
        outputs = np.where(homes == JUNK, -1, homes)
        heads, class_ids = embedder.trained.heads(outputs, settings.open_pool)
        layers.append(heads)
    # A name is one line, whatever it holds.
    names = [" ".join(labels.names[class_id].splitlines()) for class_id in class_ids.tolist()]

    def write(draft: Path) -> None:
        draft.mkdir(parents=True)
        is_grey = settings.has_backbone and embedder.trained.channels == 1
        write_onnx(
            nn.Sequential(*layers),
            draft / "model.onnx",
            side=framing.side,
            is_grey=is_grey,
            first=first,
        )
        _write_program(draft, framing, settings.pixel_ranges)
        write_text(draft / "classes.txt", "".join(f"{name}\n" for name in names))
        write_text(draft / "README.md", _readme(embedder, framing, forecaster, len(names)))

    log.info("Exporting the model, which takes up to a minute.")
    write_whole(out, write)
    log.info("Wrote a classifier of %s to %s", counted(len(names), "class", "es"), out)
    if forecaster:
        log.info("%s", forecaster.describe())


def _write_program(folder: Path, framing: Framing, ranges: PixelRanges | None) -> None:
    """Write `classify.py`, with the very modules by which `predict` reads an image."""
    write_text(folder / "classify.py", _source_of(classify))
    write_text(folder / READER / "__init__.py", "")
    for module in (decoding, formats, viewing):
        write_text(folder / READER / Path(str(module.__file__)).name, _source_of(module))
    write_json(folder / "reading.json", {"framing": framing._asdict(), "ranges": ranges})


def _source_of(module: ModuleType) -> str:
    return inspect.getsource(module).replace(str(decoding.__package__), READER)


def _head_of(forecaster: Forecaster) -> KernelHead:
    index = forecaster.index
    calibration = forecaster.calibration
    per_lead, per_score = calibration.weights.tolist()
    return KernelHead(
        whitening=index.whitening(np.eye(index.features.shape[1])),
        mean=index.mean,
        anchors=forecaster.classifier.anchors,
        weights=forecaster.classifier.weights,
        sharpness=forecaster.classifier.sharpness,
        calibration=(per_lead, per_score, calibration.constant),
    )


def _readme(
    embedder: Embedder, framing: Framing, forecaster: Forecaster | None, num_classes: int
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    model = embedder.settings.model
    # A folder's path is the user's own business, and the export may go to anyone.
    model_name = model and (Path(model.name).name if Path(model.name).is_absolute() else model.name)
    return environment.get_template("model_readme.md.jinja").render(
        num_classes=num_classes,
        framing=framing,
        program=_source_of(classify),
        is_int8=embedder.extraction.is_int8,
        model_name=model_name,
        outlook=forecaster and forecaster.describe(),
        thresholds={x: forecaster.threshold(x) for x in PRECISIONS} if forecaster else {},
    )
