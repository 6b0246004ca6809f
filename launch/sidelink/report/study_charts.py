"""Figures that set the rows of a comparison or a sweep side by side."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sidelink.report import chart, race, text, timeline
from sidelink.report.chart import Chart
from sidelink.study import tables
from sidelink.study.results import Arm, Study
from sidelink.study.tables import COLUMNS, TO_TARGET

_GRID_MEASURES = ("modelled_s", "time_to_target_s", "accuracy", "energy_j", "bytes", "idle_share")
_MOST_TICKS = 8
_FEW_ROWS = 7  # up to this many leave room for a second panel of bars
_KEY_ROW_IN = 0.22
_LEGEND_PT = 10


def charts(study: Study) -> list[Chart]:
    arms, note = race.shown(study)
    if not arms:
        return []
    several = any(len(arm.complete) > 1 for arm in arms)
    bands = ", and bands reach from the lowest seed to the highest" * (len(arms) <= race.MOST_BANDS)
    lines = note + f" Lines are medians over the seeds{bands}." * several
    key_in = _KEY_ROW_IN * race.legend_rows(arms, chart.WIDTH_IN, _LEGEND_PT)
    rows_in = timeline.rows_height_in(len(arms))
    found = []
    if study.kind == "sweep" and len(finished := [arm for arm in study.arms if arm.complete]) > 1:
        found.append(_grid(finished))
    if study.target is not None:
        draw = partial(_draw_comparison, arms, study, key_in)
        caption = f"The dotted line is the target. A pale bar is a miss: it shows what was spent in vain.{lines}"
        found.append(Chart("comparison", "Accuracy and time", caption, draw, max(4.2, rows_in + 1) + key_in))
        draw = partial(_draw_measures, arms, study, list(TO_TARGET)[1:])
        caption = note + " Bars are medians, and dots are the seeds that reached it." * several
        found.append(Chart("costs", "Costs to the target", caption.strip(), draw, rows_in + 0.5))
    draw = partial(_draw_measures, arms, study, ["modelled_s", "energy_j", "bytes", "idle_share"])
    caption = note + " Bars are means, and dots are the seeds." * several
    found.append(Chart("measures", "Costs of whole runs", caption.strip(), draw, rows_in + 0.5))
    if any("loss" in arm.spreads for arm in arms):
        draw = partial(_draw_losses, arms, key_in)
        found.append(Chart("loss", "Loss", f"The global weights after each round.{lines}", draw, 3.5 + key_in))
    return found


def _key_columns(labels: Sequence[str]) -> int:
    widest_in = chart.names_width_in([text.label(label) for label in labels]) + 0.2
    return max(1, min(len(labels), int(chart.WIDTH_IN / widest_in)))


def _names_in(arms: Sequence[Arm]) -> float:
    return chart.names_width_in([text.label(arm.label) for arm in arms])


def _figure(arm: Arm, measure: str) -> float:
    """The median of a cost to the target, or the mean of another measure. NaN if there is none."""
    if measure in TO_TARGET:
        return (arm.medians[measure].exact if measure in arm.medians else None) or math.nan
    return arm.spreads[measure].mean if measure in arm.spreads else math.nan


def _draw_bars(axes: Axes, arms: Sequence[Arm], study: Study, measure: str, title: str, named: bool = True) -> None:
    longest = 0.0
    for row, arm in enumerate(arms):
        colour, median = race.colour(row), arm.medians.get(measure)
        if measure in TO_TARGET:
            length, words = median.low if median else math.nan, tables.median(arm, measure)
        else:
            length, words = _figure(arm, measure), tables.mean(arm, measure).partition("\n")[0]
        length = length if math.isfinite(length) else 0.0
        shade = (colour, 0.3) if median and median.exact is None else colour
        chart.bars(axes, 0, length, row - timeline.THICKNESS / 2, timeline.THICKNESS, shade)
        seeds = [value for trial in arm.complete if (value := trial.figures(study.goal)[measure])]
        if len(arm.complete) > 1:
            axes.plot(seeds, [row] * len(seeds), ".", color=chart.INK, markersize=3)
        longest = max(longest, end := max([length, *seeds]))
        axes.annotate(words, (end, row), (4, -0.5), textcoords="offset points", va="center", annotation_clip=False)
    timeline.name_rows(axes, [text.label(arm.label) for arm in arms], named)
    axes.set(title=title, xlim=(0, 1.4 * (longest or 1)), ylim=(max(len(arms), 3) - 0.5, -0.5), xticks=[])
    axes.spines["bottom"].set_visible(False)


def _draw_comparison(arms: Sequence[Arm], study: Study, key_in: float, figure: Figure) -> None:
    (learning,) = chart.panels(figure, right_in=_names_in(arms) + 2.6, bottom_in=0.65 + key_in)
    race.draw_accuracy(learning, arms, study.target)
    learning.set(title="Test accuracy", xlabel=chart.MODELLED_TIME)
    rows = 2 if len(arms) <= _FEW_ROWS else 1
    reach, *total = chart.panels(figure, rows, left_in=chart.WIDTH_IN - 2.5, bottom_in=0.4 + key_in, gap_in=0.55)
    for axes in total:
        _draw_bars(axes, arms, study, "modelled_s", "Whole run, mean (s)")
    _draw_bars(reach, arms, study, "time_to_target_s", f"Modelled time to {(study.target or 0) * 100:g}% (s)")
    race.legend(figure, arms, _LEGEND_PT)


def _draw_measures(arms: Sequence[Arm], study: Study, measures: Sequence[str], figure: Figure) -> None:
    grid = chart.panels(figure, 1, len(measures), left_in=_names_in(arms), bottom_in=0.1, gap_in=0.3)
    for axes, measure in zip(grid, measures, strict=True):
        _draw_bars(axes, arms, study, measure, COLUMNS[measure].heading, named=axes is grid[0])


def _draw_losses(arms: Sequence[Arm], key_in: float, figure: Figure) -> None:
    grid = chart.panels(figure, 1, 2, bottom_in=0.7 + key_in)
    for axes, measure, title in zip(grid, ("loss", "train_loss"), ("Test loss", "Training loss"), strict=True):
        race.draw(axes, arms, measure)
        axes.set(title=title, xlabel=chart.MODELLED_TIME)
    race.legend(figure, arms, _LEGEND_PT)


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
    colours = dict(zip(lines, chart.SERIES, strict=False))
    for axes, measure in zip(
        chart.panels(figure, 2, 3, bottom_in=0.7 + key_in, gap_in=0.8), _GRID_MEASURES, strict=True
    ):
        for place, (name, arms) in enumerate(lines.items()):
            spreads = [arm.spreads.get(measure) for arm in arms]
            ranges = [(each.low, each.high) if each else (math.nan,) * 2 for each in spreads]
            low, high = COLUMNS[measure].scale * np.array(ranges).T
            mean = [COLUMNS[measure].scale * _figure(arm, measure) for arm in arms]
            nudge = 0.3 * (place - (len(lines) - 1) / 2) / len(lines)  # so that equal figures don't hide each other
            x = [ticks.index(text.value(arm.settings[across])) + nudge for arm in arms]
            axes.plot(x, mean, color=colours[name], linestyle=style, marker="o", markersize=5, linewidth=1.5)
            axes.vlines(x, low, high, color=colours[name], linewidth=1)
        named = range(0, len(ticks), math.ceil(len(ticks) / _MOST_TICKS))
        axes.set_xticks(named, [text.label(ticks[tick], max(6, 36 // len(named))) for tick in named])
        title = "Median time to target (s)" if measure in TO_TARGET else COLUMNS[measure].heading
        axes.set(title=title, xlim=(-0.5, len(ticks) - 0.5))
        axes.set_xlabel(text.label(across) if axes.get_subplotspec().is_last_row() else "")  # type: ignore[union-attr]
        if measure != "accuracy":
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.grid(axis="y")
    if key_in:
        _key(figure, colours)
