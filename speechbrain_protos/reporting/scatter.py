"""The figures that show embeddings as points."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechbrain_protos.reporting.plots import BLUE, MAX_NAMES, ORANGE, short, svg

_MAX_POINTS, _MAX_PANELS = 1_500, 3


@svg
def around_prototypes(
    names: Sequence[str],
    embeddings: np.ndarray,
    labels: np.ndarray,
    prototypes: np.ndarray,
    distances: np.ndarray,
) -> Figure:
    """The embeddings in a plane, beside their true distances."""
    figure = Figure(figsize=(9.0, 4.4))
    scatter, histogram = figure.subplots(1, 2, width_ratios=[3, 2])
    plane = varying_plane(prototypes)
    if plane:
        points, stars = embeddings[:, plane], prototypes[:, plane]
        scatter.set(xlabel=f"dimension {plane[0] + 1}", ylabel=f"dimension {plane[1] + 1}")
    else:
        points, stars = on_a_circle(embeddings, prototypes)
        scatter.set_axis_off()
    _scatter(scatter, points, labels, stars, range(len(names)), names)
    is_label = labels[:, None] == np.arange(distances.shape[1])
    right = distances[is_label]
    rival = np.where(is_label, np.inf, distances).min(axis=1)
    bins = np.linspace(0, max(right.max(), rival.max(), 1e-6), 30)
    for values, color, label in (right, BLUE, "own class"), (rival, ORANGE, "nearest other class"):
        counts, edges = np.histogram(values, bins)  # `hist` is slower, with a patch for each bar
        histogram.stairs(counts, edges, fill=True, color=color, alpha=0.75, label=label)
    histogram.set(xlabel="distance in the full embedding", ylabel="clips")
    histogram.yaxis.set_major_locator(MaxNLocator(integer=True))
    histogram.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def varying_plane(prototypes: np.ndarray) -> list[int]:
    """Choose the two dimensions to plot, if the prototypes differ in only a few."""
    varied = np.flatnonzero(np.ptp(prototypes, axis=0)).tolist()
    return varied[:2] if 2 <= len(varied) <= 3 else []


def on_a_circle(embeddings: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project embeddings and prototypes onto the plane that puts the prototypes on a circle.

    Principal components would pile most of a set of orthogonal prototypes into one heap.
    """
    angles = 2 * np.pi * np.arange(len(prototypes)) / len(prototypes)
    centre = prototypes.mean(axis=0)
    circle = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    view = np.linalg.lstsq(prototypes - centre, circle, rcond=1e-4)[0]
    points = (embeddings - centre) @ view
    if len(prototypes) == 2:  # two prototypes span a line; show the widest direction across it
        line = (prototypes[0] - centre) / (np.linalg.norm(prototypes[0] - centre) + 1e-12)
        rest = (embeddings - centre) - np.outer((embeddings - centre) @ line, line)
        across = np.linalg.svd(rest, full_matrices=False)[2][0]
        points[:, 0] = rest @ across * np.linalg.norm(view[:, 1])
    return points, (prototypes - centre) @ view


@svg
def leading_directions(
    relevance: np.ndarray,
    embeddings: np.ndarray,
    labels: np.ndarray,
    prototypes: np.ndarray,
    names: Sequence[str],
) -> Figure:
    """A relevance matrix's eigenvalues, and the data on its two leading eigenvectors."""
    values, vectors = np.linalg.eigh(relevance)
    values = values[::-1].clip(0)
    vectors = vectors[:, ::-1]
    view = (vectors * np.sqrt(values))[:, [0, min(1, len(values) - 1)]]
    figure = Figure(figsize=(9.0, 4.2))
    spectrum, scatter = figure.subplots(1, 2, width_ratios=[2, 3])
    spectrum.bar(np.arange(1, len(values) + 1)[:MAX_NAMES], values[:MAX_NAMES], color=BLUE)
    spectrum.set(xlabel="direction", ylabel="eigenvalue")
    spectrum.xaxis.set_major_locator(MaxNLocator(integer=True))
    owners = np.arange(len(prototypes)) // (len(prototypes) // len(names))
    _scatter(scatter, embeddings @ view, labels, prototypes @ view, owners.tolist(), names)
    scatter.set(xlabel="first direction", ylabel="second direction")
    return figure


@svg
def on_axes(
    read: Mapping[str, np.ndarray],
    places: Mapping[str, np.ndarray],
    labels: np.ndarray,
    names: Sequence[str],
) -> Figure:
    """Clips on each pair of axes, with a star for each class. A single axis has a row a class."""
    if len(read) == 1:
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(labels))
        read = {**read, "": labels + jitter}
        places = {**places, "": np.arange(len(names))}
    axes = list(read)
    # With more axes than can be paired every way, each is shown at least once.
    pairs = list(
        combinations(axes, 2)
        if len(axes) <= 3
        else zip(axes[::2], [*axes[1::2], axes[0]], strict=False)
    )
    rows = -(-len(pairs) // _MAX_PANELS)
    columns = min(len(pairs), _MAX_PANELS)
    figure = Figure(figsize=(min(9.5, 6.0 * columns), rows * (4.6 if columns == 1 else 3.4)))
    for number, pair in enumerate(pairs, 1):
        panel = figure.add_subplot(rows, columns, number)
        points, stars = (np.stack([of[name] for name in pair], axis=1) for of in (read, places))
        _scatter(panel, points, labels, stars, range(len(names)), names)
        panel.set(xlabel=short(pair[0], 40), ylabel=short(pair[1], 40), aspect="auto")
        if not pair[1]:
            panel.set_yticks([])
    return figure


def _scatter(
    axes: Axes,
    points: np.ndarray,
    labels: np.ndarray,
    prototypes: np.ndarray,
    owners: Sequence[int],
    names: Sequence[str],
) -> None:
    palette = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    colours = palette(np.arange(len(names)) % palette.N)
    every = slice(None, None, 1 + len(points) // _MAX_POINTS)
    x, y = points[every].T
    axes.scatter(x, y, s=14, c=colours[labels[every]], alpha=0.65, linewidths=0)
    if len(prototypes) <= MAX_NAMES:
        x, y = prototypes.T
        axes.scatter(x, y, s=130, c=colours[list(owners)], marker="*", edgecolors="black")
        room = np.ptp(np.nan_to_num(np.vstack([points, prototypes])), axis=0) * np.array(
            [0.2, 0.05]
        )
        near = (abs(prototypes[:, None] - prototypes) < room).all(axis=2)
        if near.sum() > near.trace() and len(names) <= palette.N:  # the names would overprint
            stars = [axes.scatter([], [], s=90, color=colour, marker="*") for colour in colours]
            axes.legend(stars, [*map(short, names)], loc="center left", bbox_to_anchor=(1, 0.5))
        else:
            for place, owner in zip(prototypes, owners, strict=True):
                axes.annotate(
                    short(names[owner]), place, (0, 9), textcoords="offset points", ha="center"
                )
    axes.margins(0.1)
    axes.set_aspect("equal", "datalim")
