"""The crossing-cigars experiment of Schneider, Biehl and Hammer (2009), with a figure.

python benchmarks/cigars.py [FIGURE.png]
"""

import sys

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from speechbrain_protos.lvq import GLVQ, GMLVQ, GRLVQ, LGMLVQ

COLOURS = ListedColormap(["#2563a8", "#d9772b"])
REACH = 8


def cigars(count: int, draw: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    clouds = []
    for centre, angle in ((1.5, np.pi / 4), (-1.5, -np.pi / 6)):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        clouds.append(draw.normal([centre, 0], [0.5, 3], (count, 2)) @ turn)
    return np.vstack(clouds), np.repeat([0, 1], count)


def draw_model(axes: Axes, model: GLVQ, points: np.ndarray, labels: np.ndarray) -> None:
    x, y = np.meshgrid(*[np.linspace(-REACH, REACH, 400)] * 2)
    grid = np.column_stack([x.ravel(), y.ravel()])
    axes.contourf(x, y, model.predict(grid).reshape(x.shape), 1, cmap=COLOURS, alpha=0.15)
    axes.scatter(*points.T, c=labels, cmap=COLOURS, s=4, alpha=0.6, linewidths=0)
    matrices = np.broadcast_to(model.relevance_matrix_, (2, 2, 2))
    for prototype, matrix in zip(model.prototypes_, matrices, strict=True):
        distances = np.einsum("ni,ij,nj->n", grid - prototype, matrix, grid - prototype)
        axes.contour(x, y, distances.reshape(x.shape), [1], colors="black", linewidths=0.8)
    owners = model.prototype_labels_
    axes.scatter(
        *model.prototypes_.T, c=owners, cmap=COLOURS, s=170, marker="*", edgecolors="black"
    )
    axes.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), aspect="equal", xticks=[], yticks=[])


if __name__ == "__main__":
    draw = np.random.default_rng(0)
    train, test = cigars(600, draw), cigars(10_000, draw)
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 4), (GLVQ, GRLVQ, GMLVQ, LGMLVQ), strict=True):
        model = kind(random_state=0).fit(*train)
        draw_model(axes, model, *train)
        axes.set_title(title := f"{kind.__name__}: test accuracy {model.score(*test):.3f}")
        print(title)
    figure.supxlabel("Stars are prototypes. Black lines are at distance 1 from them.", size=10)
    figure.savefig(path := [*sys.argv, "cigars.png"][1], dpi=90)
    print(f"Figure: {path}")
