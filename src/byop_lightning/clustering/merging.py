"""Merging a graph's points into ever fewer parts. docs/rule.md has the maths.

Axes: N points, K parts.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.preprocessing import normalize

from byop_lightning.clustering.graph import Graph
from byop_lightning.clustering.groups import one_hot

BUDGET_GROWTH = 1.1
"""To save time, merges whose costs are within this factor share a round."""
SMALL_SHARE = 0.02
"""To save time, a part absorbs all neighbours below this share of its weight at once."""


class MergeTree(NamedTuple):
    """The N - 1 merges that join all points, cheapest first."""

    pairs: np.ndarray
    """A point of each of the two parts, [N - 1, 2]."""
    costs: np.ndarray
    """Of each merge, [N - 1]. It is infinite for parts that no edge joins."""

    def count_at(self, budget: float) -> int:
        """Count the parts that are left when merges may cost up to `budget`."""
        return 1 + int((self.costs > budget).sum())

    def cut(self, count: int) -> np.ndarray:
        """Return each point's part, [N], when `count` are left."""
        size = len(self.pairs) + 1
        made = self.pairs[: max(0, size - count)]
        edges = sparse.coo_array((np.ones(len(made)), tuple(made.T)), (size, size))
        return connected_components(edges, directed=False)[1]


def cost_of_noise(size: float) -> float:
    """Return about what it costs to put together `size` points that have no inner structure.

    This was measured on Gaussian blobs. Any limit below it would leave them in pieces.
    """
    return 0.8 * size**0.25


def merge_all(graph: Graph, points: np.ndarray) -> MergeTree:
    """Merge in rounds: each joins the parts that are each other's cheapest, within a budget.

    The budget rises when nothing more fits it. `points` [N, D] settle what the graph leaves apart.
    """
    weights = graph.sum(axis=1).astype(float)
    edges = sparse.triu(graph.astype(float), k=1)
    members = np.arange(len(points))
    pairs = [np.zeros((0, 2), int)]
    terms = [np.zeros((0, 2))]
    budget = 0.0
    while edges.nnz:
        losses = _losses(edges, weights)
        costs = losses / edges.data
        if costs.min() > budget:
            budget = BUDGET_GROWTH * costs.min()
        chosen, kept, gone = _next_merges(edges, costs, budget, weights)
        pairs.append(np.c_[members[kept], members[gone]])
        terms.append(np.c_[losses[chosen], edges.data[chosen]])
        owners = np.arange(len(members))
        owners[gone] = kept
        left, owners = np.unique(owners, return_inverse=True)
        members = members[left]
        edges = _contracted(edges, owners)
        weights = np.bincount(owners, weights)
    made = np.concatenate(pairs)
    costs = _pooled_costs(made, np.concatenate(terms))
    order = np.argsort(costs, kind="stable")
    return _joined_up(MergeTree(made[order], costs[order]), points)


def cut_into(count: int, tree: MergeTree, graph: Graph) -> np.ndarray:
    """Return each point's part, [N], when there are known to be `count`.

    The tree's own cut spends parts on a few outliers, which are dear to merge for their size. So
    the last merges are chosen again by what they gain in all, at the price of the next merge.
    """
    if count > len(tree.costs) or np.isinf(tree.costs[-count]):
        return tree.cut(count)
    price = tree.costs[-count]
    parts = tree.cut(2 * count)
    edges = _contracted(sparse.triu(graph, k=1), parts)
    weights = np.bincount(parts, graph.sum(axis=1))
    while len(weights) > count:
        best = (price * edges.data - _losses(edges, weights)).argmax()
        owners = np.arange(len(weights))
        owners[edges.col[best]] = edges.row[best]
        owners = np.unique(owners, return_inverse=True)[1]
        parts = owners[parts]
        edges = _contracted(edges, owners)
        weights = np.bincount(owners, weights)
    return parts


def _losses(edges: sparse.coo_array, weights: np.ndarray) -> np.ndarray:
    """Return what a merge along each of the `edges` [K, K] loses. Its cost is that over the edge.

    Both grow with the parts, so large and small classes are held to nearly one standard.

    Args:
        weights: Of all edges at each part's points, [K].
    """
    first = weights[edges.row]
    second = weights[edges.col]
    return first * second / (first + second)


def _pooled_costs(pairs: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Average each merge's cost with the higher costs of the merges that led up to it.

    In a large class with no inner structure, two small parts have few edges between them. Those
    first merges are dear, and only the whole is cheap.

    Args:
        pairs: In the order of merging. The first point goes on to stand for both parts.
        terms: What each merge loses and gains.
    """
    heaps: dict[int, list[tuple[float, int, float, float]]] = {}
    costs = np.zeros(len(pairs))
    pooled_with = np.arange(len(pairs))
    for merge, (kept, gone) in enumerate(pairs.tolist()):
        lost, gained = terms[merge].tolist()
        smaller, heap = sorted((heaps.pop(kept, []), heaps.pop(gone, [])), key=len)
        for entry in smaller:
            heapq.heappush(heap, entry)
        while heap and -heap[0][0] > lost / gained:
            _, earlier, its_lost, its_gained = heapq.heappop(heap)
            pooled_with[earlier] = merge
            lost = lost + its_lost
            gained = gained + its_gained
        heapq.heappush(heap, (-lost / gained, merge, lost, gained))
        heaps[kept] = heap
        costs[merge] = lost / gained
    for merge in reversed(range(len(pairs))):
        costs[merge] = costs[pooled_with[merge]]
    return costs


def _next_merges(
    edges: sparse.coo_array, costs: np.ndarray, budget: float, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose the edges within `budget` that are the cheapest at both their ends.

    Returns:
        Those edges, cheapest first, and the heavier and the lighter part of each.
    """
    affordable = np.flatnonzero(costs <= budget)
    ranked = affordable[np.argsort(costs[affordable], kind="stable")]
    a = edges.row[ranked]
    b = edges.col[ranked]
    ranks = np.arange(len(ranked))
    heavy, light = np.where(weights[a] >= weights[b], (a, b), (b, a))
    best = np.full(len(weights), len(ranked))
    np.minimum.at(best, np.r_[a, b], np.r_[ranks, ranks])
    is_mutual = (best[heavy] == ranks) & (best[light] == ranks)
    # A huge part takes in all its tiny neighbours at once, or it would need a round for each.
    is_tiny = (best[light] == ranks) & (weights[light] < SMALL_SHARE * weights[heavy])
    is_chosen = is_mutual | (is_tiny & ~np.isin(heavy, light[is_mutual | is_tiny]))
    return ranked[is_chosen], heavy[is_chosen], light[is_chosen]


def _contracted(edges: sparse.coo_array, owners: np.ndarray) -> sparse.coo_array:
    """Sum the edges between the parts' new `owners`."""
    a = owners[edges.row]
    b = owners[edges.col]
    size = owners.max() + 1
    apart = a != b
    ends = np.minimum(a, b)[apart], np.maximum(a, b)[apart]
    return sparse.csr_array((edges.data[apart], ends), (size, size)).tocoo()


def _joined_up(tree: MergeTree, points: np.ndarray) -> MergeTree:
    """Go on to one part: the smallest joins the one whose centre is nearest."""
    size = len(points)
    edges = sparse.coo_array((np.ones(len(tree.pairs)), tuple(tree.pairs.T)), (size, size))
    parts = connected_components(edges, directed=False)[1]
    _, members, sizes = np.unique(parts, return_index=True, return_counts=True)
    sums = one_hot(parts).T @ points
    left = list(range(len(sizes)))
    pairs = [tree.pairs]
    while len(left) > 1:
        gone = left.pop(int(sizes[left].argmin()))
        kept = left[(normalize(sums[left]) @ sums[gone]).argmax()]
        sums[kept] = sums[kept] + sums[gone]
        sizes[kept] = sizes[kept] + sizes[gone]
        pairs.append(np.array([[members[kept], members[gone]]]))
    costs = np.r_[tree.costs, np.full(len(sizes) - 1, np.inf)]
    return MergeTree(np.concatenate(pairs), costs)
