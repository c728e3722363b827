"""The figures of the pages. Each function returns an SVG image."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from speechbrain_protos.audio import SAMPLE_RATE

Arguments = ParamSpec("Arguments")

BLUE, ORANGE = "#2563a8", "#d9772b"
_PITCH = "#0a8f6b"
MAX_NAMES = 64  # more ticks or names than this can't be read
_MAX_ROWS = 72  # of a heat map, which may grow downwards
_MAX_POINTS = 2_000  # of a scatter plot
_STYLE = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "protos",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @functools.wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")
            draw(*args, **kwargs).savefig(image, format="svg", metadata={"Date": None})
        return image.getvalue()

    return render


@svg
def learning_curves(
    history: Sequence[Mapping[str, Mapping[str, float]]], titles: Mapping[str, str]
) -> Figure:
    """One panel for each loss term and each score. `titles` gives the words for their keys."""
    names = list(dict.fromkeys(name for epoch in history for s in epoch.values() for name in s))
    names = [name for name in names if name != "loss" or len(names) <= 2]
    figure, panels = _grid(len(names), height=2.4)
    lines = {}
    for axes, name in zip(panels, names, strict=True):
        for stage, title, colour in (("train", "training", BLUE), ("valid", "validation", ORANGE)):
            points = [(n, e[stage][name]) for n, e in enumerate(history, 1) if name in e[stage]]
            if points:
                epochs, values = zip(*points, strict=True)
                (lines[title],) = axes.plot(epochs, values, ".-", color=colour, markersize=3)
        axes.set(title=titles.get(name, name), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=2)
    return figure


@svg
def predicted_and_true(
    targets: Mapping[str, tuple[np.ndarray, np.ndarray, float | None]],
) -> Figure:
    """For each target: its true and predicted values, and half the width of its interval."""
    figure, panels = _grid(len(targets), height=3.0)
    for axes, (name, (true, predicted, margin)) in zip(panels, targets.items(), strict=True):
        ends = np.array([min(true.min(), predicted.min()), max(true.max(), predicted.max())])
        if margin is not None:
            axes.fill_between(ends, ends - margin, ends + margin, color="#edf0f3")
        axes.plot(ends, ends, color="grey", linewidth=0.8)
        step = 1 + len(true) // _MAX_POINTS
        axes.plot(true[::step], predicted[::step], ".", color=BLUE, alpha=0.6, markersize=4)
        axes.set(title=short(name, 32), xlabel="true", ylabel="predicted")
    return figure


def _grid(count: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with rows of up to three panels, or with two rows of two."""
    columns = 2 if count == 4 else max(1, min(count, 3))
    rows = max(1, -(-count // columns))
    figure = Figure(figsize=(3.1 * columns, height * rows))
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


@svg
def heat_maps(
    tables: Mapping[str, tuple[np.ndarray, Sequence[str]]],
    rows: Sequence[str],
    number_format: str = ".2f",
    axis_titles: tuple[str, str] = ("", ""),
) -> Figure:
    """Tables side by side, each by its title and with its column names. Negative cells are red."""
    widths = [values.shape[1] for values, _ in tables.values()]
    size = (min(9.5, 2.4 + 0.55 * sum(widths)), min(14.0, 1.2 + 0.25 * len(rows)))
    if not any(rows):  # there are no names to make room for
        size = (5.2, 4.4)
    figure = Figure(figsize=(max(4.0, size[0]), max(2.4, size[1])))
    panels = figure.subplots(1, len(tables), squeeze=False, sharey=True, width_ratios=widths)[0]
    limit = max(np.abs(values).max() for values, _ in tables.values()) or 1.0
    for axes, (title, (values, columns)) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(values, "RdBu", vmin=-limit, vmax=limit, aspect="auto")
        if 0 < len(columns) <= MAX_NAMES:
            names = list(map(short, columns))
            slant = 40 if len(names) <= 30 else 90
            axes.set_xticks(
                range(len(names)), names, rotation=slant, ha="right", rotation_mode="anchor"
            )
        if len(rows) <= _MAX_ROWS and any(rows):
            axes.set_yticks(range(len(rows)), [short(row, 32) for row in rows])
        axes.set(title=short(title, 40), xlabel=axis_titles[0])
        axes.spines[:].set_visible(False)
        if sum(widths) <= 20 and len(rows) <= _MAX_ROWS:
            for (row, column), value in np.ndenumerate(values):
                text = format(value, number_format)
                if float(text):
                    colour = "white" if abs(value) > 0.6 * limit else "black"
                    axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
        elif axes is panels[-1]:
            figure.colorbar(image, shrink=0.7)
    panels[0].set_ylabel(axis_titles[1])
    return figure


@svg
def intervals(rows: Mapping[str, tuple[float, float, float]], title: str) -> Figure:
    """A (low, estimate, high) interval for each name, against zero."""
    figure = Figure(figsize=(6.5, 1.0 + 0.32 * len(rows)))
    axes = figure.subplots()
    axes.axvline(0, color="grey", linewidth=0.8)
    for row, (low, estimate, high) in enumerate(rows.values()):
        axes.plot([low, high], [row, row], color=BLUE)
        axes.plot(estimate, row, "o", color=BLUE)
    axes.set_yticks(range(len(rows)), list(map(short, rows)))
    axes.set(xlabel=title, ylim=(len(rows) - 0.5, -0.5))
    return figure


@svg
def curves(
    panels: Mapping[str, Mapping[str, Sequence[float]]], values: Sequence[str], name: str
) -> Figure:
    """In each panel, a line for each objective over the `values` of a setting."""
    figure = Figure(figsize=(4.2 * len(panels), 3.0))
    for axes, title in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for objective, scores in panels[title].items():
            axes.plot(scores, "o-", label=objective, markersize=4)
        axes.set_xticks(range(len(values)), list(map(short, values)))
        axes.set(xlabel=name, ylabel=title)
    axes.legend()
    return figure


@svg
def det_curve(false_alarms: np.ndarray, misses: np.ndarray, eer: float) -> Figure:
    """Misses against false alarms, both on the normal deviate's scale."""
    figure = Figure(figsize=(4.2, 4.0))
    axes = figure.subplots()
    ticks = np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])
    points = ndtri(np.clip([false_alarms, misses], 1e-4, 1 - 1e-4))
    kept = np.sort(np.unique(points.round(2), axis=1, return_index=True)[1])
    axes.plot(*points[:, kept], color=BLUE)
    axes.plot(*[ndtri(max(eer, ticks[0]))] * 2, "o", color=ORANGE, label=f"EER {eer:.1%}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(ticks), [f"{100 * tick:g}" for tick in ticks])
    limits = ndtri(ticks[[0, -1]])
    axes.set(xlabel="false alarms (%)", ylabel="misses (%)", xlim=limits, ylim=limits)
    axes.grid(color="#edf0f3")
    axes.legend()
    return figure


@svg
def misses_and_false_alarms(
    curve: Sequence[Mapping], at_threshold: Mapping, chosen: Mapping
) -> Figure:
    """Plot misses against false alarms, with a point for each threshold."""
    figure = Figure(figsize=(5.6, 3.6))
    axes = figure.subplots()

    def place(point: Mapping) -> tuple[float, float]:
        return point["false_alarms_an_hour"], 100 * (1 - point["recall"])

    axes.plot(*zip(*map(place, curve), strict=True), color=BLUE)
    marks = (
        (at_threshold, "o", "the model's threshold"),
        (chosen, "x", f"for {chosen['asked']:g} an hour"),
    )
    for point, marker, name in marks:
        if point["threshold"] is not None:
            label = f"{name}: {point['threshold']:.3g}"
            axes.plot(*place(point), marker, color=ORANGE, label=label, clip_on=False)
    axes.set_xscale("symlog", linthresh=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="false alarms an hour", ylabel="misses (%)", xlim=(-0.5, None), ylim=(-2, 102))
    axes.grid(color="#edf0f3")
    axes.legend()
    return figure


@svg
def spectrogram(
    samples: np.ndarray,
    contour: tuple[np.ndarray, np.ndarray],
    moments: Sequence[Mapping[str, float]],
) -> Figure:
    """A wide-band spectrogram under its pitch contour, and each moment's support below it."""
    start = moments[0]["start"]
    end = moments[-1]["end"]
    figure = Figure(figsize=(6.6, 3.1), dpi=130)
    sound, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    window = np.hanning(128)
    hop = max(16, len(samples) // 900)
    frames = sliding_window_view(np.pad(np.diff(samples), 64), len(window))[::hop]
    levels = 20 * np.log10(np.abs(np.fft.rfft(frames * window, 512)).T + 1e-9)
    extent = (start, end, 0, SAMPLE_RATE / 2_000)
    top = max(levels.max(), -100)
    shades = {"cmap": "Greys", "vmin": top - 55, "vmax": top}
    sound.imshow(levels.round(), origin="lower", aspect="auto", extent=extent, **shades)
    sound.set_ylabel("frequency (kHz)")
    times, pitch = contour
    if np.isfinite(pitch).any():
        right = sound.twinx()
        right.plot(start + times, pitch, color="white", linewidth=3.6)
        right.plot(start + times, pitch, color=_PITCH, linewidth=1.8)
        right.set_ylim(0, 1.25 * np.nanmax(pitch))
        right.set_ylabel("pitch (Hz)", color=_PITCH)
        right.tick_params(colors=_PITCH)
    for moment in moments:
        span = moment["end"] - moment["start"]
        support = moment["support"]
        colour = BLUE if support > 0 else ORANGE
        below.bar(moment["start"], support, span, align="edge", color=colour, edgecolor="white")
    below.update_datalim([(start, 0.5)])  # so that a faint moment looks faint
    below.autoscale_view()
    below.axhline(0, color="grey", linewidth=0.8)
    below.set(xlabel="time (s)", ylabel="support", xlim=(start, end))
    return figure


def short(text: str, max_length: int = 22) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
