"""The figures of one run. They need no display and no global state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.optimize import linear_sum_assignment

from byop_lightning.utils.history import Row, profile

BLUE = "#2166ac"
GREY = "#a8adb4"
LIGHT_BLUE = "#a6c8e4"
ORANGE = "#e08214"
MAX_NAMED = 25
"""An axis with more classes names none of them."""
_SHARE_OF_NEW = "Share of the new classes' images"
_PALETTE = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))


def color_of(cluster: Any) -> np.ndarray:
    return _PALETTE[np.asarray(cluster) % len(_PALETTE)]


def new_figure(width: float = 5.2, height: float = 3.2) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def add_axes(figure: Figure, *place: int, **labels: Any) -> Axes:
    axes = figure.add_subplot(*place, **labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return axes


def show_shares(axes: Axes, estimated: Any, true: Any) -> None:
    """Give `axes` a scale that is logarithmic down to the smallest class, and linear from there.

    So each class of a long tail can be seen, and an estimate of 0 lies at 0.
    """
    estimated = np.ravel(estimated)
    reference = np.asarray(true) if np.any(true) else estimated[estimated > 1e-4]
    linear_below = 10 ** np.floor(np.log10(reference[reference > 0].min(initial=1)))
    largest = np.r_[estimated, true].max(initial=linear_below)
    steps = (1, 2, 5) if largest < 100 * linear_below else (1,)
    ticks = np.outer(linear_below * 10.0 ** np.arange(9), steps).ravel()
    axes.set_yscale("symlog", linthresh=linear_below, linscale=0.3)
    axes.set_yticks([0, *ticks[ticks < 1.01]])
    axes.set_ylim(0, min(1.05, 1.3 * largest))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def prior_bars(
    estimated: Sequence[float] | np.ndarray, true: Sequence[float] | np.ndarray
) -> Figure:
    figure = new_figure()
    axes = add_axes(figure, xlabel="New class, by rank", ylabel=_SHARE_OF_NEW)
    width = 0.4 if len(true) else 0.8
    shift = 0.2 if len(true) else 0
    show_shares(axes, estimated, true)
    axes.bar(np.arange(len(estimated)) - shift, estimated, width, color=BLUE, label="Estimated")
    if len(true):
        axes.bar(np.arange(len(true)) + shift, true, width, color=GREY, label="True")
        axes.legend(frameon=False)
    return figure


def class_sizes(names: Sequence[str], sizes: np.ndarray, is_new: np.ndarray) -> Figure:
    """Draw how many unlabelled images each of the largest classes has, known ones too."""
    shown = slice(MAX_NAMED)
    rest = f", of the {MAX_NAMED} largest among {len(names)}" if len(names) > MAX_NAMED else ""
    figure = new_figure(height=max(2, 0.9 + 0.14 * len(names[shown])))
    axes = add_axes(figure, xlabel=f"Unlabelled images{rest}")
    places = np.arange(len(names[shown]))
    for label, color, is_drawn in [("Found", BLUE, is_new[shown]), ("Known", GREY, ~is_new[shown])]:
        if is_drawn.any():
            bars = axes.barh(places[is_drawn], sizes[shown][is_drawn], color=color, label=label)
            axes.bar_label(bars, padding=2, size=7)
    _name_classes(axes.yaxis, names[shown])
    axes.set_ylim(len(places) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.legend(frameon=False, loc="lower right", fontsize=8)
    return figure


def prior_by_class(
    names: Sequence[str], true: Sequence[float], estimated: Sequence[float], purity: Sequence[float]
) -> Figure:
    """Draw each class's share beside that of its cluster, of which `purity` is of that class."""
    figure = new_figure()
    axes = add_axes(figure, xlabel="Novel class", ylabel=_SHARE_OF_NEW)
    show_shares(axes, estimated, true)
    places = np.arange(len(names))
    own = np.multiply(estimated, purity)
    axes.bar(places + 0.2, true, 0.4, color=GREY, label="True")
    axes.bar(places - 0.2, estimated, 0.4, color=LIGHT_BLUE, label="Its cluster's estimate")
    axes.bar(places - 0.2, own, 0.4, color=BLUE, label="Of that, this class")
    _name_classes(axes.xaxis, names)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return figure


def accuracy_by_class(
    names: Sequence[str],
    num_base: int,
    on_pool: Sequence[float | None],
    on_test: Sequence[float | None] | None,
) -> Figure:
    """Draw each class's accuracy on the test set, and a novel one's on the unlabelled images."""
    figure = new_figure()
    axes = add_axes(figure, xlabel="Class", ylabel="Accuracy", ylim=(0, 1.05))
    places = np.arange(len(names))
    if on_test is not None:
        heights = np.array(on_test, float)
        axes.bar(places[:num_base], heights[:num_base], color=GREY, label="Base, test set")
        axes.bar(places[num_base:], heights[num_base:], color=BLUE, label="Novel, test set")
    style: dict[str, Any] = {"color": ORANGE, "markersize": 6 if len(names) <= MAX_NAMED else 3}
    axes.plot(np.array(on_pool, float), "o", label="Unlabelled images", clip_on=False, **style)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _name_classes(axes.xaxis, names)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return figure


def _name_classes(axis: Axis, names: Sequence[str]) -> None:
    if len(names) > MAX_NAMED:
        return
    labels = [plain_text(name, 22) or f"#{row}" for row, name in enumerate(names)]
    is_crowded = isinstance(axis, XAxis) and len(labels) * max(map(len, labels), default=0) > 50
    rotation = 90 if is_crowded else 0
    axis.set_ticks(range(len(labels)), labels, size=8, rotation=rotation)


def prior_over_time(rows: Sequence[Row]) -> Figure:
    rows = [row for row in rows if "prior/estimated_0" in row]
    figure = new_figure()
    shares = np.array([profile(row, "prior/estimated") for row in rows])
    true = profile(rows[-1], "prior/true")
    label = "Share (marks: true)" if true else "Estimated share"
    axes = add_axes(figure, xlabel="Epoch", ylabel=label)
    show_shares(axes, shares, true)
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


def plain_text(text: str, length: int) -> str | None:
    """Shorten a user's text for a figure, or return None if the bundled font cannot draw it."""
    font = get_font(findfont(FontProperties()))
    is_drawable = all(font.get_char_index(ord(each)) for each in text[:length])
    return text[:length].replace("$", r"\$") if is_drawable else None


def accuracies(rows: Sequence[Row]) -> Figure | None:
    """Draw the accuracies that the history holds, if any."""
    lines = {
        "base/accuracy": ("Base classes", GREY, "-"),
        "base/chance": ("Guessing them", GREY, ":"),
        "pseudo_labels/accuracy": ("Pseudo-labels", BLUE, "-"),
        "traditional/novel": ("Unlabelled images", ORANGE, "o"),
    }
    figure = new_figure()
    axes = add_axes(figure, xlabel="Epoch, over all stages", ylabel="Accuracy", ylim=(0, 1.05))
    for key, (label, color, style) in lines.items():
        points = [(row["step"], row[key]) for row in rows if key in row]
        if points:
            style = "o" if len(points) == 1 else style
            axes.plot(*zip(*points, strict=True), style, color=color, label=label, markersize=4)
    if not axes.lines:
        return None
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=7)
    return figure


def confusion(
    counts: np.ndarray, names: Sequence[str], numbers: Sequence[int], num_base: int = 0
) -> Figure:
    """Draw `counts` [classes, columns], with each cluster facing the class that it matches.

    Args:
        numbers: Those of the clusters.
        num_base: So many of the first classes and columns are base classes.
    """
    novel = counts[num_base:, num_base:]
    matched = linear_sum_assignment(novel, maximize=True)[1]
    order = np.r_[matched, np.setdiff1d(np.arange(novel.shape[1]), matched)]
    counts = counts[:, np.r_[:num_base, num_base + order]]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    figure = new_figure(height=3.2 if len(names) <= 10 and not num_base else 4.4)
    xlabel = "Base class, and then cluster" if num_base else "Cluster"
    axes = figure.add_subplot(xlabel=xlabel, ylabel="True class")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, format=PercentFormatter(1), label="Share of the class")
    axes.set(xticks=[], yticks=[])
    _name_classes(axes.xaxis, [*names[:num_base], *(str(numbers[x]) for x in order)])
    _name_classes(axes.yaxis, names)
    if num_base:
        axes.axhline(num_base - 0.5, color="black", linewidth=0.8)
        axes.axvline(num_base - 0.5, color="black", linewidth=0.8)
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


def draw_map(
    axes: Axes, points: np.ndarray, groups: np.ndarray, names: Mapping[int, str] | None = None
) -> None:
    """Scatter `points` [N, 2], coloured by group, under its name or number. Group -1 is grey."""
    colors = np.where(groups[:, None] < 0, (0.8, 0.8, 0.8, 1), color_of(groups))
    axes.scatter(
        points[:, 0], points[:, 1], c=colors, s=min(30, max(5, 6000 / len(points))), linewidths=0
    )
    outline = withStroke(linewidth=2, foreground="white")
    style: dict[str, Any] = {
        "size": 8,
        "path_effects": [outline],
        "in_layout": False,
    }
    for group in np.unique(groups[groups >= 0])[:50]:
        x, y = np.median(points[groups == group], axis=0)
        # Beside the middle, since a small group would vanish under its number.
        name = plain_text((names or {}).get(group, ""), 14) or str(group)
        axes.annotate(name, (x, y), (4, 4), textcoords="offset points", **style)
    axes.set_axis_off()


def cluster_map(features: np.ndarray, clusters: np.ndarray, names: Mapping[int, str]) -> Figure:
    figure = new_figure(height=3.6)
    draw_map(figure.add_subplot(), embed_in_plane(features), clusters, names)
    return figure
