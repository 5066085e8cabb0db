"""What a practitioner would try in place of `ClassDiscovery`. Each labels a split's rows.

UMAP and EVoC come with `pip install ".[peers]"`.
"""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans, kmeans_plusplus
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.neighbors import centered, search
from experiments.pools.splits import Split

LEAST_SHARE_OF_LABELS = 0.2


def k_means(split: Split, seed: int) -> np.ndarray:
    model = KMeans(split.num_classes, n_init=3, random_state=seed)
    return _named(split, model.fit_predict(centered(split.features)))


def semi_supervised_k_means(split: Split, seed: int) -> np.ndarray:
    """Hold labelled rows to their classes' centres, as in GCD (Vaze et al., CVPR 2022)."""
    points = centered(split.features)
    given = split.given
    starts = kmeans_plusplus(points[given < 0], split.num_classes, random_state=seed)[0]
    known = normalize(one_hot(given).T @ points)
    # New classes start from the seeds that lie furthest from the known ones.
    furthest = np.argsort((starts @ known.T).max(axis=1))[: split.num_classes - len(known)]
    centers = np.r_[known, starts[furthest]]
    for _ in range(50):
        labels = np.where(given < 0, (points @ centers.T).argmax(axis=1), given)
        centers = normalize(one_hot(labels, len(centers)).T @ points)
    return labels


def ward(split: Split, seed: int) -> np.ndarray:
    model = AgglomerativeClustering(split.num_classes)
    return _named(split, model.fit_predict(centered(split.features)))


def umap_hdbscan(split: Split, seed: int | None) -> np.ndarray:
    from umap import UMAP

    jobs = -1 if seed is None else 1
    reduced = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=seed, n_jobs=jobs)
    points = reduced.fit_transform(centered(split.features))
    return _named(split, HDBSCAN(min_cluster_size=10, copy=True, n_jobs=jobs).fit_predict(points))


def evoc(split: Split, seed: int | None) -> np.ndarray:
    """Take the layer whose number of clusters is nearest to the truth."""
    from evoc import EVoC

    layers = EVoC(random_state=seed).fit(centered(split.features)).cluster_layers_
    return _named(split, min(layers, key=lambda each: abs(each.max() + 1 - split.num_classes)))


def _named(split: Split, clusters: np.ndarray) -> np.ndarray:
    """Give noise its nearest cluster, and name the clusters with a fifth of a class's labels."""
    is_noise = clusters < 0
    if is_noise.any():
        points = centered(split.features)
        nearest = search(points[~is_noise], 1, points[is_noise])[0][:, 0]
        clusters[is_noise] = clusters[~is_noise][nearest]
    counts = (one_hot(clusters).T @ one_hot(split.given)).toarray()
    counts[counts < LEAST_SHARE_OF_LABELS * counts.sum(axis=0)] = 0
    numbers = split.num_known + np.arange(len(counts))
    return np.where(counts.any(axis=1), counts.argmax(axis=1), numbers)[clusters]


PEERS: dict[str, Callable[[Split, int], np.ndarray]] = {
    "k-means, told the count": k_means,
    "Semi-supervised k-means, told the count": semi_supervised_k_means,
    "Ward, told the count": ward,
    "UMAP + HDBSCAN": umap_hdbscan,
    "EVoC, told the count": evoc,
}
