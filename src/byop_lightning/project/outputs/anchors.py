"""A name for each cluster that lasts from one run to the next, where its number does not."""

import hashlib
import os
from collections.abc import Sequence

import numpy as np


def anchors_of(
    ids: Sequence[str], clusters: np.ndarray, confidences: np.ndarray, count: int
) -> list[str | None]:
    """Choose an image to stand for each of `count` clusters, by a lottery that favours sure ones.

    An image's ticket comes from its file name alone. So a cluster that gains or loses a few images
    nearly always keeps its anchor, where its most typical image would change. This is MinHash.
    """
    names = (os.path.basename(each).encode(errors="surrogateescape") for each in ids)  # noqa: PTH119
    hashes = np.frombuffer(b"".join(hashlib.sha256(name).digest()[:4] for name in names), "<u4")
    tickets = -np.log((hashes + 0.5) / 2**32) / np.square(confidences.clip(1e-3))
    winners = {clusters[row]: ids[row] for row in np.argsort(-tickets, kind="stable")}
    return [winners.get(cluster) for cluster in range(count)]
