"""Several rows of a study as curves in one panel, where each can be told from the others even if they coincide."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sidelink.report import chart, curves, text
from sidelink.report.history import Floats
from sidelink.study.results import Arm, Study

MOST_CURVES = 20
MOST_BANDS = 6

_COLOURS = (chart.GREY, chart.RED, chart.ORANGE, chart.GREEN, chart.BLUE, *chart.SERIES[4:-1])
_MARKERS = "osD^vP<X>h"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.3, 1, 1.3)))
_MARKER_GAP = 0.22  # of the panel's diagonal
_LOG_FROM = 8  # times between the shortest curve and the longest
_LETTER_IN = 0.0075  # for each point of the font's size


def shown(study: Study) -> tuple[list[Arm], str]:
    """The rows that get a curve, and a sentence if some don't."""
    finished = [arm for arm in study.arms if arm.complete]
    if len(finished) <= MOST_CURVES:
        return finished, ""
    soonest = sorted(finished, key=_rank)[:MOST_CURVES]
    return soonest, f" These are the {MOST_CURVES} soonest to the target of {len(finished):,} rows."


def colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def draw(axes: Axes, arms: Sequence[Arm], measure: str, across: str = "modelled_s", scale: float = 1.0) -> None:
    """Each curve has its own colour, dashes and marker, and its markers fall between those of the others."""
    for place, arm in enumerate(arms):
        markers = (_MARKER_GAP * (place + 0.5) / len(arms), _MARKER_GAP)
        look: dict[str, Any] = _look(place) | {"markevery": markers, "band": len(arms) <= MOST_BANDS}
        curves.over_seeds(axes, arm.histories, measure, across=across, scale=scale, **look)
    axes.grid(axis="y")
    ends = [float(np.asarray(line.get_xdata()).max()) for line in axes.lines]
    if not (ends and max(ends) > _LOG_FROM * min(ends) > 0):
        axes.set_xlim(0, None)
        return
    axes.set(xscale="log", xlim=(min(ends) / _LOG_FROM, 1.05 * max(ends)))
    axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:,g}"), minor_formatter=NullFormatter())
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if max(ends) > 100 * min(ends) else (1, 3)))


def draw_accuracy(
    axes: Axes, arms: Sequence[Arm], target: float | None, across: str = "modelled_s", scale: float = 1.0
) -> None:
    """The axis is close on the trained weights, and keeps the target in view."""
    draw(axes, arms, "accuracy", across, scale)
    scores = [found[1:] for arm in arms for each in arm.histories if len(found := _scores(each.accuracy)) > 1]
    if scores:
        high = max(target or 0, *(each.max() for each in scores))
        low = min(float(np.median([np.quantile(each, 0.1) for each in scores])), *(each[-1] for each in scores))
        low = min(low, target or 1)
        if span := high - low:
            axes.set_ylim(low - 0.15 * span, high + 0.08 * span)
    curves.per_cent(axes)
    if target:
        curves.mark_target(axes, target)


def legend_rows(arms: Sequence[Arm], width_in: float, font_pt: float) -> int:
    return math.ceil(len(arms) / _columns(arms, width_in, font_pt))


def legend(figure: Figure, arms: Sequence[Arm], font_pt: float) -> None:
    """Along the foot of the figure."""
    looks = (_look(place) for place in range(len(arms)))
    lines = [Line2D([], [], color=look.pop("colour"), **look) for look in looks]
    columns = _columns(arms, figure.get_figwidth(), font_pt)
    layout: dict[str, Any] = {"handlelength": 2.6, "handletextpad": 0.5, "columnspacing": 1.2, "borderaxespad": 0.2}
    figure.legend(lines, _labels(arms), loc="lower center", ncols=columns, fontsize=font_pt, **layout)


def _look(place: int) -> dict[str, Any]:
    return {
        "colour": colour(place),
        "linestyle": _DASHES[place % len(_DASHES)],
        "marker": _MARKERS[(place + 3 * (place // len(_COLOURS))) % len(_MARKERS)],
        "zorder": 2 + (place % len(_DASHES)) / 10,  # solid lines lowest, where they show through the others' gaps
        "markersize": 1.5 + 2.2 * matplotlib.rcParams["lines.linewidth"],
        "markeredgewidth": 0.5,
        "markeredgecolor": "white",
    }


def _labels(arms: Sequence[Arm]) -> list[str]:
    return [text.label(arm.label, 56) for arm in arms]


def _columns(arms: Sequence[Arm], width_in: float, font_pt: float) -> int:
    widest_in = _LETTER_IN * font_pt * (max(map(len, _labels(arms))) + 8)
    return max(1, min(len(arms), int(width_in / widest_in)))


def _scores(accuracy: Floats) -> Floats:
    return accuracy[np.isfinite(accuracy)]


def _rank(arm: Arm) -> tuple[float, float]:
    median, accuracy = arm.medians.get("time_to_target_s"), arm.spreads.get("accuracy")
    return median.high if median else math.inf, -accuracy.mean if accuracy else 0
