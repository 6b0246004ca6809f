"""Curves against time: accuracy and loss, and measured against modelled time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from sidelink.report import chart
from sidelink.report.chart import Chart
from sidelink.report.history import Floats, History, points

_FEW_POINTS = 12  # up to this many are marked on a curve
_MARKER_PLACES = 200  # a marker can only stand on a point of its curve, and few rounds would crowd them together


def curve(axes: Axes, x: Floats, y: Floats, colour: str, label: str | None = None, style: str = "-") -> None:
    if len(kept := points(y)):
        marker = "o" if len(kept) <= _FEW_POINTS else ""
        axes.plot(x[kept], y[kept], color=colour, label=label, linestyle=style, marker=marker, markersize=4)


def over_seeds(
    axes: Axes,
    histories: Sequence[History],
    measure: str,
    colour: str,
    label: str | None = None,
    across: str = "modelled_s",
    scale: float = 1.0,
    band: bool = True,
    **look: Any,
) -> None:
    """The median over the seeds, inside the band from the lowest to the highest, against the sum of a cost so far.

    A run keeps its first value until its next, since a slope there would credit a long first round with progress that
    nobody had. One that has ended, as at its target, keeps its last.
    """
    runs = []
    for history in histories:
        spent, values = scale * getattr(history, across).cumsum(), getattr(history, measure)
        if (known := np.isfinite(spent) & np.isfinite(values)).any():
            spent, values = spent[known], values[known]
            if len(spent) > 1 and spent[1] > spent[0]:
                spent, values = np.insert(spent, 1, np.nextafter(spent[1], 0)), np.insert(values, 1, values[0])
            runs.append((spent, values))
    if not runs:
        return
    at = np.unique(np.concatenate([spent for spent, _ in runs]))
    at = np.union1d(at[points(at)], np.linspace(at[0], at[-1], _MARKER_PLACES))
    table = np.array([np.interp(at, spent, values) for spent, values in runs])
    axes.plot(at, np.median(table, axis=0), color=colour, label=label, **look)
    if band and len(runs) > 1:
        axes.fill_between(at, table.min(axis=0), table.max(axis=0), color=colour, alpha=0.1, linewidth=0)


def against_time(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel=chart.MODELLED_TIME, xlim=(0, None))
    axes.grid(axis="y")


def accuracy_axis(axes: Axes) -> None:
    """In per cent, and close on the trained weights: the untrained ones of round 0 would flatten every curve."""
    trained = [np.asarray(line.get_ydata())[1:] for line in axes.lines]
    if len(values := np.concatenate([*trained, []])) > 1 and (span := np.ptp(values)):
        axes.set_ylim(values.min() - 0.08 * span, values.max() + 0.12 * span)
    per_cent(axes)


def mark_target(axes: Axes, target: float) -> None:
    axes.axhline(target, color=chart.MUTED, linewidth=0.7, linestyle=":", zorder=1)


def per_cent(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 6):g}%"))


def learning(history: History, target: float | None) -> Chart | None:
    scored = bool(np.isfinite(history.accuracy).any())
    losses = bool(np.isfinite(np.stack([history.loss, history.train_loss])).any())
    if not (scored or losses):
        return None
    caption = "The global weights after each round, against modelled time."
    caption += " The dotted line is the target." if target else ""
    return Chart(
        "learning", "Accuracy and loss", caption, partial(_draw_learning, history, target, scored, losses), 3.4
    )


def clocks(history: History, clock: str, speed: float) -> Chart | None:
    if len(history) < 2:
        return None
    caption = {
        "emulated": f"The emulated clock holds each round to its modelled time divided by the speed, {speed:g}.",
        "virtual": "The virtual clock never waits, so measured time is only what the work cost this host.",
        "host": "Nothing was emulated: the model is built from the speeds that the devices measured.",
    }[clock]
    draw = partial(_draw_clocks, history, speed if clock == "emulated" else 1.0)
    return Chart("clocks", "Measured against modelled time", f"{caption} Round 0 is the first transfer.", draw, 3.4)


def _draw_learning(history: History, target: float | None, scored: bool, losses: bool, figure: Figure) -> None:
    grid = chart.panels(figure, 1, int(scored) + int(losses))
    if scored:
        curve(grid[0], history.ended_s, history.accuracy, chart.BLUE)
        against_time(grid[0], "Test accuracy")
        if target:
            mark_target(grid[0], target)
        accuracy_axis(grid[0])
    if losses:
        curve(grid[-1], history.ended_s, history.loss, chart.BLUE, "test")
        curve(grid[-1], history.ended_s, history.train_loss, chart.ORANGE, "training", "--")
        against_time(grid[-1], "Loss")
        grid[-1].legend()


def _draw_clocks(history: History, speed: float, figure: Figure) -> None:
    each, so_far = chart.panels(figure, 1, 2)
    rounds, modelled = np.arange(len(history), dtype=float), "modelled" + (f" / {speed:g}" if speed != 1 else "")
    for seconds, colour, label, style in (
        (history.modelled_s / speed, chart.BLUE, modelled, "-"),
        (history.measured_s, chart.ORANGE, "measured", "--"),
    ):
        firsts = points(seconds)  # a point that stands for several rounds shows the longest, so no spike is lost
        curve(each, rounds[firsts], np.maximum.reduceat(seconds, firsts), colour, label, style)
        curve(so_far, rounds, seconds.cumsum(), colour, label, style)
    longest = "" if len(firsts) == len(history) else f" (longest of every {-(-len(history) // len(firsts))})"
    for axes, title in ((each, f"Each round{longest}"), (so_far, "In all")):
        axes.set(title=title, xlabel="Round", ylabel="Seconds", xlim=(0, rounds[-1]), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
    so_far.legend(loc="upper left")
