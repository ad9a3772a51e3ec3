"""Figures as inline SVG. Their text stays text, so the browser's fonts draw any script."""

import contextlib
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib import ticker
from matplotlib.figure import Figure

from flaxcls.evaluation.outcomes import Arm
from flaxcls.report.blocks import printable
from flaxcls.report.comparison import Column, scale

_INK, _GREY = "#1f2430", "#7b8494"
_TONES = {"better": "#15803d", "worse": "#c2321f"}
_COLOURS = [_INK, "#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#8a7d1c"]
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "flaxcls",
    "text.parse_math": False,  # a user's $ is a dollar sign
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=_COLOURS),
    "legend.frameon": False,
}
_WIDTH, _PANELS_ACROSS = 10, 3
_CURVE_POINTS = 60


class Point(NamedTuple):
    x: float
    mean: float
    spread: float


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """The context in which to draw."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def forest(columns: Sequence[Column]) -> str:
    names = [_label(arm["name"]) for arm in columns[0].data["arms"][1:]]
    pitch = 0.14 + 0.16 * max(name.count("\n") + 1 for name in names)
    figure, panels = _panels(len(columns), 0.9 + pitch * len(names), sharey=True)
    for axes, column in zip(panels, columns, strict=True):
        factor = scale(column.metric)
        axes.axvline(0, color=_INK, linewidth=0.8)
        for place, arm in enumerate(column.scores["arms"][1:]):
            colour = _TONES.get(arm["verdict"], _GREY)
            if arm["interval"]:
                axes.hlines(place, *np.multiply(arm["interval"], factor), colour, linewidth=2)
            if arm["delta"] is not None:
                axes.plot(arm["delta"] * factor, place, "o", color=colour)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=_label(column.title), xlabel=f"lift in {column.metric}")
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.spines["left"].set_visible(False)
        axes.tick_params(left=False)
        axes.grid(axis="y", color="#eceef2")
    return _svg(figure)


def curves(arms: Sequence[Arm], metric: str) -> str:
    """Means over seeds, as far as every seed trained."""
    dev_metrics = list(dict.fromkeys([metric, "loss"])) if "dev" in arms[0].corpus.splits else []
    figure, panels = _panels(1 + len(dev_metrics), 3 + 0.1 * len(arms))
    styles = itertools.cycle(matplotlib.rcParams["axes.prop_cycle"])
    lines = []
    for arm, style in zip(arms, styles, strict=False):
        losses = np.mean(list(zip(*(trial.losses for trial in arm.trials), strict=False)), axis=1)
        spans = np.array_split(np.arange(len(losses)), min(len(losses), _CURVE_POINTS))
        ends, means = [span[-1] + 1 for span in spans], [losses[span].mean() for span in spans]
        lines += panels[0].plot(ends, means, **style)
        by_seed = (trial.facts["training"]["dev_curve"] for trial in arm.trials)
        points = list(zip(*by_seed, strict=False))
        for axes, name in zip(panels[1:], dev_metrics, strict=True):
            if points and name in points[0][0]:
                values = [np.mean([seed[name] for seed in point]) * scale(name) for point in points]
                axes.plot([point[0]["step"] for point in points], values, marker=".", **style)
    for axes, title in zip(
        panels, ["training loss", *map("dev {}".format, dev_metrics)], strict=True
    ):
        axes.set(title=title, xlabel="step")
    _legend(figure, lines, [arm.name for arm in arms])
    return _svg(figure)


def sweep(x_label: str, metric: str, series: Mapping[str, Mapping[str, Sequence[Point]]]) -> str:
    """`series` has, for each held-out set, a line of points under each name."""
    names = list(dict.fromkeys(name for lines in series.values() for name in lines))
    styles = dict(zip(names, itertools.cycle(matplotlib.rcParams["axes.prop_cycle"])))
    figure, panels = _panels(len(series), 3 + 0.1 * len(names))
    handles = {}
    for axes, (title, lines) in zip(panels, series.items(), strict=True):
        for name, points in lines.items():
            x, mean, spread = np.array(sorted(points)).T * [[1], [scale(metric)], [scale(metric)]]
            handles[name] = axes.errorbar(x, mean, spread, marker="o", capsize=2, **styles[name])
        ticks = sorted({point.x for points in lines.values() for point in points})
        if ticks and ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
        axes.set(title=_label(title), xlabel=x_label, ylabel=metric)
    _legend(figure, list(handles.values()), list(handles))
    return _svg(figure)


def _panels(count: int, height: float, **options: Any) -> tuple[Figure, list[Any]]:
    rows = -(-count // _PANELS_ACROSS)
    figure = Figure((_WIDTH, height * rows), layout="constrained")
    panels = figure.subplots(rows, min(count, _PANELS_ACROSS), squeeze=False, **options).ravel()
    for spare in panels[count:]:
        spare.remove()
    return figure, list(panels[:count])


def _legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    if len(names) > 1:
        labels = [f" {_label(name)}" for name in names]  # a leading _ would hide the entry
        across = 2 if max(map(len, names)) > 30 else 4
        figure.legend(handles, labels, loc="outside lower center", ncols=across)


def _label(text: str) -> str:
    return textwrap.fill(printable(text), 56, max_lines=3, placeholder="…")


def _svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = buffer.getvalue()
    return svg[svg.index("<svg") :]
