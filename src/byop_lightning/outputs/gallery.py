"""What the report shows of each cluster."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.preprocessing import normalize

from byop_lightning.data.module import ImageSet
from byop_lightning.images.decoding import UnreadableImage, decode

NUM_TYPICAL, NUM_ATYPICAL = 8, 4
MAX_CLUSTERS_WITH_THUMBNAILS = 200


class Thumbnail(NamedTuple):
    id: str
    uri: str


class Cluster(NamedTuple):
    number: int
    size: int
    nearest_known: str | None
    similarity: float
    typical: list[Thumbnail]
    atypical: list[Thumbnail]


def describe_clusters(
    pool: ImageSet,
    features: np.ndarray,
    clusters: np.ndarray,
    num_clusters: int,
    known_centers: np.ndarray,
    known_names: Sequence[str],
) -> list[Cluster]:
    """An image is as typical as its feature is near the mean of its cluster.

    Args:
        features: Of the images in `pool`, of unit length, [N, D].
        clusters: Of each image, or -1.
        known_centers: The unit mean feature of each known class, [Cb, D].
    """
    described = []
    for number in range(num_clusters):
        members = np.flatnonzero(clusters == number)
        if len(members) == 0:
            described.append(Cluster(number, 0, None, 0.0, [], []))
            continue
        center = normalize(features[members].mean(axis=0, keepdims=True))[0]
        ranked = members[np.argsort(-(features[members] @ center), kind="stable")]
        shown = ranked if number < MAX_CLUSTERS_WITH_THUMBNAILS else ranked[:0]
        similarities = known_centers @ center
        described.append(
            Cluster(
                number,
                len(members),
                known_names[similarities.argmax()] if known_names else None,
                float(similarities.max(initial=-1)),
                _thumbnails(pool, shown[:NUM_TYPICAL]),
                _thumbnails(pool, shown[NUM_TYPICAL:][::-1][:NUM_ATYPICAL]),
            )
        )
    return described


def _thumbnails(pool: ImageSet, rows: np.ndarray) -> list[Thumbnail]:
    thumbnails = []
    for row in rows:
        source, buffer = pool.images[row], io.BytesIO()
        side = min(96, len(source)) if isinstance(source, np.ndarray) else 96
        try:
            Image.fromarray(decode(source, side)).save(buffer, "WEBP", quality=80)
        except UnreadableImage:
            continue  # The file has gone since training began.
        thumbnails.append(Thumbnail(pool.ids[row], data_uri(buffer, "image/webp")))
    return thumbnails


def data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
