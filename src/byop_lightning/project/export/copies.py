"""Finding the resized and the cropped copies of an image, by tiny pictures.

Shrinking or cropping moves a copy's feature too far for the features alone to show it.

Axes: N images, L links, P pixels, W windows, K candidates.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from byop_lightning.clustering.neighbors import search
from byop_lightning.io.images.decoding import UnreadableImage, as_picture
from byop_lightning.project.export.layouts import Item

COLOR_SIDE = 12
GREY_SIDE = 40
MAX_DIFFERENCE = 0.02
"""The squared difference between two copies' miniatures, as a share of their own variance."""
USUAL_RANK = 10
MAX_SHARE_OF_USUAL = 0.25
"""Copies also differ by less than this share of the difference to the tenth nearest image, because
one camera's scenes are all similar."""
NUM_CANDIDATES = 100
"""A crop is looked for among so many nearest features."""
WINDOW_SIDE = 12
CROPS = {0.76: 7, 0.8: 9, 0.85: 7, 0.9: 5, 0.95: 3, 1: 1}
"""The shares of a side that a crop may keep, each with the number of places that are tried."""
MIN_CORRELATION = 0.96


class Miniature(NamedTuple):
    """Two tiny pictures of an image, in uint8."""

    color: np.ndarray
    grey: np.ndarray


def miniature_of(item: Item) -> Miniature:
    try:
        picture = as_picture(item.image, 2 * GREY_SIDE, ranges=item.ranges)
    except UnreadableImage:
        picture = Image.new("RGB", (1, 1))  # A blank is paired with nothing.
    color = picture.resize((COLOR_SIDE, COLOR_SIDE), Image.Resampling.BILINEAR)
    grey = picture.convert("L").resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    return Miniature(np.asarray(color).ravel(), np.asarray(grey))


def resized_pairs(miniatures: list[Miniature], places: np.ndarray) -> np.ndarray:
    """Pair the images at some `places` with their resized copies, [L, 2]."""
    pixels = np.array([each.color for each in miniatures], np.float32) / 255
    nearest_of = NearestNeighbors(n_neighbors=min(USUAL_RANK + 1, len(pixels)), algorithm="brute")
    distances, nearest = nearest_of.fit(pixels).kneighbors(pixels[places])
    variances = pixels[places].reshape(len(places), -1, 3).var(axis=1).mean(axis=1)
    differences = distances**2 / pixels.shape[1]
    limits = np.minimum(MAX_DIFFERENCE * variances, MAX_SHARE_OF_USUAL * differences[:, -1])
    found, ranks = np.nonzero(differences < limits[:, None])
    return np.c_[places[found], nearest[found, ranks]]


def cropped_pairs(
    miniatures: list[Miniature], features: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Pair the images at some `places` with their crops, and with those that they are crops of.

    Args:
        features: Those of the images, at unit length, [N, D].
    """
    nearest, _ = search(features, min(NUM_CANDIDATES + 1, len(features)), features[places])
    pairs = np.c_[np.repeat(places, nearest.shape[1]), nearest.ravel()]
    wholes = _windows()[-1]
    greys = np.array([each.grey for each in miniatures], np.float32)
    templates = _standardized((wholes @ greys @ wholes.T).reshape(len(greys), -1))
    ends = np.r_[pairs, pairs[:, ::-1]]
    order = np.argsort(ends[:, 0], kind="stable")
    images, starts = np.unique(ends[order, 0], return_index=True)
    correlations = np.zeros(len(ends))
    for image, links in zip(images, np.split(order, starts[1:]), strict=True):
        correlations[links] = (_crops_of(greys[image]) @ templates[ends[links, 1]].T).max(axis=0)
    mismatch = 1 - correlations.reshape(2, -1).max(axis=0)
    by_place = mismatch.reshape(nearest.shape)
    usual = np.sort(by_place, axis=1)[:, min(USUAL_RANK, nearest.shape[1] - 1)]
    limits = np.minimum(1 - MIN_CORRELATION, MAX_SHARE_OF_USUAL * usual)
    return pairs[(by_place < limits[:, None]).ravel()]


def _crops_of(grey: np.ndarray) -> np.ndarray:
    """Cut every window out of a miniature, [W * W, P]."""
    count, side, _ = _windows().shape
    lines = _windows().reshape(count * side, -1)
    crops = (lines @ grey @ lines.T).reshape(count, side, count, side).swapaxes(1, 2)
    return _standardized(crops.reshape(count * count, -1))


@cache
def _windows() -> np.ndarray:
    """Return the maps that shrink a part of a miniature's side, [W, WINDOW_SIDE, GREY_SIDE]."""
    pixels = (np.arange(GREY_SIDE) + 0.5) / GREY_SIDE
    maps = []
    for share, count in CROPS.items():
        step = share / WINDOW_SIDE
        for start in np.linspace(0, 1 - share, count):
            centers = start + step * (np.arange(WINDOW_SIDE) + 0.5)
            weights = (1 - abs(pixels - centers[:, None]) / step).clip(0)
            maps.append(normalize(weights * (abs(pixels - start - share / 2) < share / 2), "l1"))
    return np.array(maps, np.float32)


def _standardized(rows: np.ndarray) -> np.ndarray:
    """Centre and scale each row, so that a product is a correlation. A blank one becomes zeros."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.einsum("np,np->n", rows, rows))[:, None].clip(1)
