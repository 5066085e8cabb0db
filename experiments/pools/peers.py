"""What a practitioner would try in place of `ClassDiscovery`.

A peer clusters centred features, and may be told the count. `named` then uses the labels. UMAP and
EVoC come with `pip install ".[peers]"`.
"""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans, kmeans_plusplus
from sklearn.preprocessing import normalize

from byop_lightning.clustering.groups import one_hot
from byop_lightning.clustering.neighbors import centered, search
from experiments.pools.splits import Split

MIN_SHARE_OF_LABELS = 0.2
SEMI_SUPERVISED = "Semi-supervised k-means, told the count"


def k_means(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    return KMeans(count, n_init=3, random_state=seed).fit_predict(points)


def ward(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    return AgglomerativeClustering(count).fit_predict(points)


def umap_hdbscan(points: np.ndarray, count: int, seed: int | None) -> np.ndarray:
    from umap import UMAP

    jobs = -1 if seed is None else 1
    reducer = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=seed, n_jobs=jobs)
    model = HDBSCAN(min_cluster_size=10, copy=True, n_jobs=jobs)
    return _without_noise(points, model.fit_predict(reducer.fit_transform(points)))


def evoc(points: np.ndarray, count: int, seed: int | None) -> np.ndarray:
    """Take the layer whose number of clusters is nearest to the truth."""
    from evoc import EVoC

    layers = EVoC(random_state=seed).fit(points).cluster_layers_
    return _without_noise(points, min(layers, key=lambda each: abs(each.max() + 1 - count)))


def _without_noise(points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    is_noise = clusters < 0
    if is_noise.any():
        nearest = search(points[~is_noise], 1, points[is_noise])[0][:, 0]
        clusters[is_noise] = clusters[~is_noise][nearest]
    return clusters


def named(split: Split, clusters: np.ndarray) -> np.ndarray:
    """Name the `clusters` that hold a fifth of a class's labels."""
    if split.num_known == 0:
        return clusters
    counts = (one_hot(clusters).T @ one_hot(split.given)).toarray()
    counts[counts < MIN_SHARE_OF_LABELS * counts.sum(axis=0)] = 0
    numbers = split.num_known + np.arange(len(counts))
    return np.where(counts.any(axis=1), counts.argmax(axis=1), numbers)[clusters]


def semi_supervised_k_means(split: Split, seed: int) -> np.ndarray:
    """Hold labelled rows to their classes' centres, as in GCD (Vaze et al., CVPR 2022)."""
    points = centered(split.features)
    given = split.given
    centers = kmeans_plusplus(points[given < 0], split.num_classes, random_state=seed)[0]
    if split.num_known:
        known = normalize(one_hot(given).T @ points)
        # New classes start from the seeds that lie furthest from the known ones.
        furthest = np.argsort((centers @ known.T).max(axis=1))[: split.num_classes - len(known)]
        centers = np.r_[known, centers[furthest]]
    for _ in range(50):
        labels = np.where(given < 0, (points @ centers.T).argmax(axis=1), given)
        centers = normalize(one_hot(labels, len(centers)).T @ points)
    return labels


PEERS: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "k-means, told the count": k_means,
    "Ward, told the count": ward,
    "UMAP + HDBSCAN": umap_hdbscan,
    "EVoC, told the count": evoc,
}
