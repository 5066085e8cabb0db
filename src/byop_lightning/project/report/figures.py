"""The figures of one run. They need no display and no global state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from scipy.optimize import linear_sum_assignment

from byop_lightning.utils.history import Row, profile

BLUE = "#2166ac"
GREY = "#a8adb4"
SMALLEST_SHOWN = 1e-5
"""Without true classes, smaller shares are drawn at this height."""
_PALETTE = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))


def color_of(cluster: Any) -> np.ndarray:
    return _PALETTE[np.asarray(cluster) % len(_PALETTE)]


def new_figure(width: float = 5.2, height: float = 3.2) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def add_axes(figure: Figure, *place: int, **labels: str) -> Axes:
    axes = figure.add_subplot(*place, **labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def show_shares(axes: Axes, estimated: Any, true: Any) -> float:
    """Give `axes` a logarithmic axis on which every class can be seen, and return its lowest share.

    A class that the estimate has lost would stretch that axis without end, so draw it at the floor.
    """
    estimated = np.asarray(estimated, float)
    true = np.asarray(true, float)
    least = true[true > 0].min() / 10 if true.any() else SMALLEST_SHOWN
    shares = np.r_[estimated.ravel().clip(least), true[true > 0]]
    axes.set_yscale("log")
    axes.set_ylim(shares.min() / 1.5, min(1.05, 1.3 * shares.max()))
    is_narrow = shares.max() < 100 * shares.min()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.yaxis.set_minor_formatter(NullFormatter())
    return float(shares.min())


def prior_bars(
    estimated: Sequence[float] | np.ndarray, true: Sequence[float] | np.ndarray
) -> Figure:
    figure = new_figure()
    axes = add_axes(figure, xlabel="Class, by rank", ylabel="Share of the images")
    width = 0.4 if len(true) else 0.8
    shift = 0.2 if len(true) else 0
    heights = np.clip(estimated, show_shares(axes, estimated, true), None)
    axes.bar(np.arange(len(heights)) - shift, heights, width, color=BLUE, label="Estimated")
    if len(true):
        axes.bar(np.arange(len(true)) + shift, true, width, color=GREY, label="True")
        axes.legend(frameon=False)
    return figure


def prior_over_time(rows: Sequence[Row]) -> Figure:
    rows = [row for row in rows if "prior/estimated_0" in row]
    figure = new_figure()
    shares = np.array([profile(row, "prior/estimated") for row in rows])
    true = profile(rows[-1], "prior/true")
    label = "Share (marks: true)" if true else "Estimated share"
    axes = add_axes(figure, xlabel="Epoch", ylabel=label)
    shares = shares.clip(show_shares(axes, shares, true))
    epochs = [row["epoch"] for row in rows]
    colors = colormaps["viridis"](np.linspace(0, 0.9, max(shares.shape[1], len(true))))
    axes.set_prop_cycle(color=colors)
    axes.plot(epochs, shares, "o" if len(rows) == 1 else "-", linewidth=1.2)
    beside = epochs[-1] + 0.04 * max(1, epochs[-1] - epochs[0])
    axes.scatter([beside] * len(true), true, s=18, color=colors[: len(true)], marker="<")
    return figure


def losses(rows: Sequence[Row]) -> Figure:
    figure = new_figure()
    axes = add_axes(figure, xlabel="Epoch, over all stages", ylabel="Loss")
    for stage in dict.fromkeys(row["stage"] for row in rows):
        points = [(row["step"], row[f"loss/{stage}"]) for row in rows if row["stage"] == stage]
        axes.plot(*zip(*points, strict=True), "o" if len(points) == 1 else "-", label=stage)
    axes.legend(frameon=False)
    return figure


def confusion(counts: np.ndarray, names: Sequence[str], numbers: Sequence[int]) -> Figure:
    """Draw `counts` [classes, clusters], with each cluster facing the class that it matches."""
    matched = linear_sum_assignment(counts, maximize=True)[1]
    order = np.r_[matched, np.setdiff1d(np.arange(counts.shape[1]), matched)]
    counts = counts[:, order]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    figure = new_figure(height=3.2 if len(names) <= 10 else 4.4)
    axes = figure.add_subplot(xlabel="Cluster", ylabel="True class")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, format=PercentFormatter(1), label="Share of the class")
    is_small = max(counts.shape) <= 25
    # Figures keep to what the bundled font can draw. The page shows every name in full.
    labels = [name[:18] if name.isascii() else f"#{row}" for row, name in enumerate(names)]
    axes.set_xticks(
        range(len(order)) if is_small else [],
        [str(numbers[x]) for x in order] if is_small else [],
        size=7,
    )
    axes.set_yticks(
        range(len(names)) if is_small else [], labels if is_small else [], size=8, parse_math=False
    )
    if max(counts.shape) <= 10:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", size=8, color=color)
    return figure


def embed_in_plane(features: np.ndarray) -> np.ndarray:
    """t-SNE of unit `features` [N, D], as [N, 2]."""
    from sklearn.manifold import TSNE

    perplexity = min(30.0, max(1.0, (len(features) - 1) / 3))
    # Identical features would give the PCA start no spread to scale by.
    spread = np.random.default_rng(0).normal(0, 1e-6, features.shape).astype(np.float32)
    tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=0)
    return tsne.fit_transform(features + spread)


def draw_map(axes: Axes, points: np.ndarray, groups: np.ndarray) -> None:
    """Scatter `points` [N, 2], coloured and numbered by group. Group -1 is grey."""
    colors = np.where(groups[:, None] < 0, (0.8, 0.8, 0.8, 1), color_of(groups))
    axes.scatter(
        points[:, 0], points[:, 1], c=colors, s=min(30, max(5, 6000 / len(points))), linewidths=0
    )
    outline = withStroke(linewidth=2, foreground="white")
    style: dict[str, Any] = {"size": 8, "path_effects": [outline], "in_layout": False}
    for group in np.unique(groups[groups >= 0])[:50]:
        x, y = np.median(points[groups == group], axis=0)
        # Beside the middle, since a small group would vanish under its number.
        axes.annotate(str(group), (x, y), (4, 4), textcoords="offset points", **style)
    axes.set_axis_off()


def cluster_map(features: np.ndarray, clusters: np.ndarray) -> Figure:
    figure = new_figure(height=3.6)
    draw_map(figure.add_subplot(), embed_in_plane(features), clusters)
    return figure
