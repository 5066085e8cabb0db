"""A name for each cluster that lasts from one run to the next, where its number does not."""

import hashlib
import os
from collections.abc import Sequence

import numpy as np


def anchors_of(ids: Sequence[str], groups: np.ndarray, confidence: np.ndarray) -> dict[int, str]:
    """Choose an image to stand for each of the `groups`, by a lottery that favours sure ones.

    An image's ticket comes from its file name alone. So a cluster that gains or loses a few images
    nearly always keeps its anchor, where its most typical image would change. This is MinHash.
    """
    names = (os.path.basename(each).encode(errors="surrogateescape") for each in ids)  # noqa: PTH119
    hashes = np.frombuffer(b"".join(hashlib.sha256(name).digest()[:4] for name in names), "<u4")
    tickets = -np.log((hashes + 0.5) / 2**32) / np.square(confidence.clip(1e-3))
    order = np.argsort(-tickets, kind="stable")
    winners = dict(zip(groups[order].tolist(), order.tolist(), strict=True))
    return {group: ids[row] for group, row in winners.items()}
