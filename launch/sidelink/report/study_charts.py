"""Figures that set the rows of a comparison or a sweep side by side."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sidelink.report import chart, curves, text, timeline
from sidelink.report.chart import Chart
from sidelink.study.results import Arm, Study
from sidelink.study.tables import COLUMNS

Coloured = Sequence[tuple[Arm, str]]

_METHOD_COLOURS = (chart.GREY, chart.RED, chart.ORANGE, chart.GREEN, chart.BLUE)  # in a comparison's order
_OTHER_MEASURES = ("accuracy", "energy_j", "bytes", "idle_share")
_MOST_TICKS = 8
_KEY_ROW_IN = 0.22


def charts(study: Study) -> list[Chart]:
    finished = [arm for arm in study.arms if arm.complete]
    if not finished:
        return []
    colours: Sequence[str] = chart.SERIES
    if study.kind == "comparison":
        colours = tuple(colour for arm, colour in zip(study.arms, _METHOD_COLOURS, strict=True) if arm.complete)
    shown, note = finished, ""
    if len(finished) > len(colours):
        best = sorted(finished, key=lambda arm: -_mean(arm, "accuracy", 0))[: len(colours)]
        shown, note = best, f" These are the {len(best)} most accurate of {len(finished):,} rows."
    if any(len(arm.complete) > 1 for arm in shown):
        note += " Lines and bars are means; bands and whiskers reach from the lowest seed to the highest."
    arms = list(zip(shown, colours, strict=False))
    key_in = _KEY_ROW_IN * math.ceil(len(arms) / _key_columns([arm.label for arm in shown]))
    rows_in = timeline.rows_height_in(len(arms))
    found = [
        Chart(
            "comparison",
            "Accuracy and time",
            f"All times here are modelled.{note}",
            partial(_draw_comparison, arms, study.target),
            max(4.2, 2 * rows_in + 1.6),
        ),
        Chart("measures", "Costs", f"Over the whole run.{note}", partial(_draw_measures, arms), rows_in + 0.75),
    ]
    if any("loss" in arm.spreads for arm in shown):
        draw = partial(_draw_losses, arms, key_in)
        found.append(Chart("loss", "Loss", f"The global weights after each round.{note}", draw, 3.5 + key_in))
    if study.kind == "sweep" and len(finished) > 1:
        found.insert(0, _grid(finished))
    return found


def _mean(arm: Arm, measure: str, otherwise: float = math.nan) -> float:
    return arm.spreads[measure].mean if measure in arm.spreads else otherwise


def _key_columns(labels: Sequence[str]) -> int:
    widest_in = chart.names_width_in([text.label(label) for label in labels]) + 0.2
    return max(1, min(len(labels), int(chart.WIDTH_IN / widest_in)))


def _draw_curves(axes: Axes, arms: Coloured, measure: str, title: str) -> None:
    for arm, colour in arms:
        curves.over_seeds(axes, arm.histories, measure, colour)
    curves.against_time(axes, title)


def _draw_bars(axes: Axes, arms: Coloured, measure: str, title: str, named: bool = True) -> None:
    column = COLUMNS[measure]
    longest = max((arm.spreads[measure].high for arm, _ in arms if measure in arm.spreads), default=0) or 1
    for row, (arm, colour) in enumerate(arms):
        words, end = "never" if "accuracy" in arm.spreads else "not reported", 0.0
        if spread := arm.spreads.get(measure):
            chart.bars(axes, 0, spread.mean, row - timeline.THICKNESS / 2, timeline.THICKNESS, colour)
            axes.plot([spread.low, spread.high], [row, row], color=chart.INK, linewidth=1, solid_capstyle="butt")
            words, end = column.writer(spread.mean)(spread.mean), spread.high
            words += f" ({spread.seeds} of {len(arm.complete)})" if spread.seeds < len(arm.complete) else ""
        axes.annotate(words, (end, row), (4, -0.5), textcoords="offset points", va="center", annotation_clip=False)
    timeline.name_rows(axes, [text.label(arm.label) for arm, _ in arms], named)
    axes.set(title=title, xlim=(0, 1.25 * longest), xticks=[])
    axes.spines["bottom"].set_visible(False)


def _draw_comparison(arms: Coloured, target: float | None, figure: Figure) -> None:
    names_in = chart.names_width_in([text.label(arm.label) for arm, _ in arms])
    if target is None:
        _draw_bars(chart.panels(figure, left_in=names_in)[0], arms, "modelled_s", "Modelled time (s)")
        return
    bars_in = names_in + 2.9
    (learning,) = chart.panels(figure, right_in=bars_in + 0.2)
    _draw_curves(learning, arms, "accuracy", "Test accuracy")
    curves.accuracy_axis(learning)
    learning.axhline(target, color=chart.MUTED, linewidth=0.8, linestyle=":")
    total, reach = chart.panels(figure, 2, left_in=chart.WIDTH_IN - 3.1, bottom_in=0.4, gap_in=0.6)
    _draw_bars(total, arms, "modelled_s", "Modelled time, all rounds (s)")
    _draw_bars(reach, arms, "time_to_target_s", f"Modelled time to {target * 100:g}% (s)")


def _draw_measures(arms: Coloured, figure: Figure) -> None:
    left_in = chart.names_width_in([text.label(arm.label) for arm, _ in arms])
    measures = ("energy_j", "bytes", "idle_share", "measured_s")
    grid = chart.panels(figure, 1, len(measures), left_in=left_in, bottom_in=0.1, gap_in=0.3)
    for axes, measure in zip(grid, measures, strict=True):
        _draw_bars(axes, arms, measure, COLUMNS[measure].heading, named=axes is grid[0])


def _draw_losses(arms: Coloured, key_in: float, figure: Figure) -> None:
    test, training = chart.panels(figure, 1, 2, bottom_in=0.7 + key_in)
    _draw_curves(test, arms, "loss", "Test loss")
    _draw_curves(training, arms, "train_loss", "Training loss")
    _key(figure, {arm.label: colour for arm, colour in arms})


def _key(figure: Figure, colours: dict[str, str]) -> None:
    chart.key(figure, {text.label(label): colour for label, colour in colours.items()}, _key_columns(list(colours)))


def _grid(arms: Sequence[Arm]) -> Chart:
    """Each measure against the key with the most values, with a line for each combination of the other keys."""
    values = {key: list(dict.fromkeys(text.value(arm.settings[key]) for arm in arms)) for key in arms[0].settings}
    numeric = {key for key in values if all(type(arm.settings[key]) in (int, float) for arm in arms)}
    across = max(values, key=lambda key: (len(values[key]), key in numeric))
    lines: dict[str, list[Arm]] = {}
    for arm in sorted(arms, key=lambda arm: arm.settings[across]) if across in numeric else arms:
        lines.setdefault(text.settings({k: v for k, v in arm.settings.items() if k != across}), []).append(arm)
    ticks = sorted(values[across], key=float) if across in numeric else values[across]
    caption = f"Each measure against {across}, whose values are evenly spaced. Whiskers span the seeds."
    if len(lines) > len(chart.SERIES):
        caption += f" These are the first {len(chart.SERIES)} of {len(lines):,} combinations of the other keys."
    lines = dict(list(lines.items())[: len(chart.SERIES)])
    key_in = _KEY_ROW_IN * math.ceil(len(lines) / _key_columns(list(lines))) if len(values) > 1 else 0
    draw = partial(_draw_grid, across, ticks, lines, "-" if across in numeric else "", key_in)
    return Chart("sweep", "The grid", caption, draw, 5.6 + key_in)


def _draw_grid(
    across: str, ticks: list[str], lines: dict[str, list[Arm]], style: str, key_in: float, figure: Figure
) -> None:
    measures = ("modelled_s", "time_to_target_s", *_OTHER_MEASURES)
    colours = dict(zip(lines, chart.SERIES, strict=False))
    for axes, measure in zip(chart.panels(figure, 2, 3, bottom_in=0.7 + key_in, gap_in=0.8), measures, strict=True):
        for place, (name, arms) in enumerate(lines.items()):
            spreads = [arm.spreads.get(measure) for arm in arms]
            figures = [(each.low, each.mean, each.high) if each else (math.nan,) * 3 for each in spreads]
            low, mean, high = COLUMNS[measure].scale * np.array(figures).T
            nudge = 0.3 * (place - (len(lines) - 1) / 2) / len(lines)  # so that equal figures don't hide each other
            x = [ticks.index(text.value(arm.settings[across])) + nudge for arm in arms]
            axes.plot(x, mean, color=colours[name], linestyle=style, marker="o", markersize=5, linewidth=1.5)
            axes.vlines(x, low, high, color=colours[name], linewidth=1)
        named = range(0, len(ticks), math.ceil(len(ticks) / _MOST_TICKS))
        axes.set_xticks(named, [text.label(ticks[tick], max(6, 36 // len(named))) for tick in named])
        axes.set(title=COLUMNS[measure].heading, xlim=(-0.5, len(ticks) - 0.5))
        axes.set_xlabel(text.label(across) if axes.get_subplotspec().is_last_row() else "")  # type: ignore[union-attr]
        if measure != "accuracy":
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.grid(axis="y")
    if key_in:
        _key(figure, colours)
