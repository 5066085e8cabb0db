"""What the report shows of each cluster."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.preprocessing import normalize

from byop_lightning.images.decoding import UnreadableImage, decode
from byop_lightning.outputs.result import Result

NUM_TYPICAL, NUM_ATYPICAL = 8, 4
MAX_CLUSTERS_WITH_THUMBNAILS = 200


class Thumbnail(NamedTuple):
    id: str
    uri: str | None
    """None if there is no image to show."""


class Cluster(NamedTuple):
    number: int
    size: int
    nearest_known: str | None
    similarity: float
    typical: list[Thumbnail]
    atypical: list[Thumbnail]


def describe_clusters(result: Result) -> list[Cluster]:
    """Describe each cluster. The nearer an image is to its mean, the more typical it counts."""
    features, names, described = result.features, result.known_names, []
    for number in range(result.num_clusters):
        members = np.flatnonzero(result.clusters == number)
        if len(members) == 0:
            described.append(Cluster(number, 0, None, 0.0, [], []))
            continue
        center = normalize(features[members].mean(axis=0, keepdims=True))[0]
        ranked = members[np.argsort(-(features[members] @ center), kind="stable")]
        shown = ranked if number < MAX_CLUSTERS_WITH_THUMBNAILS else ranked[:0]
        similarities = result.known_centers @ center
        described.append(
            Cluster(
                number,
                len(members),
                names[similarities.argmax()] if names else None,
                float(similarities.max(initial=-1)),
                [_thumbnail(result, row) for row in shown[:NUM_TYPICAL]],
                [_thumbnail(result, row) for row in shown[NUM_TYPICAL:][::-1][:NUM_ATYPICAL]],
            )
        )
    return described


def _thumbnail(result: Result, row: int) -> Thumbnail:
    name, source, buffer = result.ids[row], result.images[row], io.BytesIO()
    if source is None:
        return Thumbnail(name, None)
    side = min(96, len(source)) if isinstance(source, np.ndarray) else 96
    try:
        Image.fromarray(decode(source, side)).save(buffer, "WEBP", quality=80)
    except UnreadableImage:
        return Thumbnail(name, None)  # The file may have gone since the run began.
    return Thumbnail(name, data_uri(buffer, "image/webp"))


def data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
