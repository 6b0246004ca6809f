"""Figures with a row for each device: its timeline, and its totals of time and energy."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sidelink.report import chart, text
from sidelink.report.activity import MOST_BLOCKS, PHASES, Activity
from sidelink.report.chart import Chart
from sidelink.report.history import Floats, evenly

MOST_ROWS = 100
THICKNESS = 0.76  # of a row

_LOOKS = {  # each phase's name and colour
    "transfer": ("D2D transfer", chart.ORANGE),
    "download": ("download", chart.PINK),
    "compute": ("compute", chart.BLUE),
    "on_edge": ("share on the edge", "#63d1ad"),
    "offload": ("offload wait", "#116b50"),
    "upload": ("upload", chart.PURPLE),
    "discarded": ("work discarded", chart.RED),
    "waiting": ("waiting", chart.FAINT),
    "held_up": ("waiting", chart.FAINT),
    "absent": ("absent", chart.GREY),
}
_MOST_NAMES = 25
_ROW_IN, _TALLEST_IN = 0.24, 5.2
_SHARED_IN = 3.6  # for each of several panels
_FINEST = 1e-4  # of the time axis: anything shorter could not be seen


def rows_height_in(devices: int) -> float:
    return min(_TALLEST_IN, _ROW_IN * max(devices, 3))


def shown_rows(names: Sequence[str], active: Sequence[int] = ()) -> tuple[list[int], list[str]]:
    """The devices that get a row, and their labels. If not all can, those that are `active` come first."""
    among = active if len(names) > MOST_ROWS and len(active) else range(len(names))
    chosen = [among[place] for place in evenly(len(among), MOST_ROWS).tolist()]
    return chosen, [text.label(names[place], 24) for place in chosen]


def rows_note(devices: int, active: int = 0) -> str:
    if devices <= MOST_ROWS:
        return ""
    if 0 < active < devices:
        return (
            f" It shows {min(active, MOST_ROWS)} of the {active:,} devices that took part, in a fleet of {devices:,}."
        )
    return f" It shows {MOST_ROWS} of the {devices:,} devices, evenly spaced."


def name_rows(axes: Axes, labels: Sequence[str], named: bool = True) -> None:
    ticks = range(0, len(labels), -(-len(labels) // _MOST_NAMES)) if named else range(0)
    axes.set_yticks(ticks, [labels[tick] for tick in ticks])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def stack(axes: Axes, parts: Sequence[tuple[Floats, object]]) -> None:
    """A stacked bar in each row, from each part's widths and colour."""
    left = np.zeros(len(parts[0][0]))
    for widths, colour in parts:
        chart.bars(axes, left, widths, np.arange(len(left)) - THICKNESS / 2, THICKNESS, colour)
        left = left + widths
    axes.set_xlim(0, left.max() or 1)


def timeline(activities: Mapping[str, Activity], name: str = "timeline", end_s: float = 0.0) -> Chart:
    """A panel for each run, under its title. All share one time axis, which reaches at least to `end_s`."""
    runs = activities.values()
    devices, per_block = max(len(run.names) for run in runs), max(run.rounds_per_block for run in runs)
    caption = "Each device's rounds, in modelled time."
    if any(run.sampled for run in runs):
        caption += " A row is blank while its device is not invited."
    if any(run.asynchronous for run in runs):
        caption += " In asynchronous training, work goes on across the end of a round."
    if any(run.totals["on_edge"].any() for run in runs):
        caption += " The green part of a bar is the share of that work which the edge did at the same time."
    if per_block > 1:
        caption += f" Each block sums up to {per_block:,} rounds."
    height_in = len(runs) * (min(rows_height_in(devices), _TALLEST_IN if len(runs) == 1 else _SHARED_IN) + 0.7) + 0.6
    draw = partial(_draw_timelines, activities, max(end_s, *(run.end_s for run in runs)))
    return Chart(name, "Timeline", caption + rows_note(devices, max(len(run.active) for run in runs)), draw, height_in)


def totals(activity: Activity, cpu_power_w: Mapping[str, float]) -> Chart:
    caption = "Each device's modelled time and energy over the whole run." + rows_note(
        len(activity.names), len(activity.active)
    )
    draw = partial(_draw_totals, activity, np.array([cpu_power_w.get(name, 0.0) for name in activity.names]))
    return Chart("energy", "Time and energy by device", caption, draw, rows_height_in(len(activity.names)) + 1.3)


def _draw_timelines(activities: Mapping[str, Activity], end_s: float, figure: Figure) -> None:
    left_in = max(chart.names_width_in(shown_rows(run.names, run.active.tolist())[1]) for run in activities.values())
    grid = chart.panels(
        figure, len(activities), left_in=left_in, top_in=0.38 if any(activities) else 0.1, bottom_in=0.92, gap_in=0.7
    )
    for axes, (title, activity) in zip(grid, activities.items(), strict=True):
        _draw_timeline(axes, activity, end_s)
        axes.set(title=title, xlim=(0, end_s))
    grid[-1].set_xlabel(chart.MODELLED_TIME)
    used = [phase for phase in _LOOKS if any(run.totals[phase].any() for run in activities.values())]
    chart.key(figure, dict(_LOOKS[phase] for phase in used))


def _draw_timeline(axes: Axes, activity: Activity, end_s: float) -> None:
    chosen, labels = shown_rows(activity.names, activity.active.tolist())
    spans, row_of = activity.spans, np.full(len(activity.names), -1)
    row_of[chosen] = range(len(chosen))
    kept = row_of[spans.device] >= 0
    top, left = row_of[spans.device[kept]] - THICKNESS / 2, spans.start_s[kept]
    for phase in PHASES:
        left, width = spans.work_start_s[kept] if phase == "download" else left, spans.seconds[phase][kept]
        seen = np.where(width > _FINEST * end_s, width, 0)
        chart.bars(axes, left, seen, top, THICKNESS, _LOOKS[phase][1])
        if phase == "compute":
            share = spans.seconds["on_edge"][kept] / np.where(width, width, 1)
            chart.bars(axes, left, seen, top + THICKNESS * (1 - share), THICKNESS * share, _LOOKS["on_edge"][1])
        left = left + width
    if len(activity.starts_s) <= 1 + MOST_BLOCKS and not activity.asynchronous:
        axes.vlines(activity.starts_s[2:], -0.5, len(chosen) - 0.5, color="white", linewidth=0.6, zorder=3)
    name_rows(axes, labels)


def _draw_totals(activity: Activity, cpu_power_w: Floats, figure: Figure) -> None:
    chosen, labels = shown_rows(activity.names, activity.active.tolist())
    time, energy = chart.panels(figure, 1, 2, left_in=chart.names_width_in(labels), bottom_in=0.92, gap_in=0.4)
    spent_s = {_LOOKS[phase]: activity.totals[phase] for phase in PHASES if phase != "held_up"}
    spent_s[_LOOKS["waiting"]] = activity.totals["waiting"] + activity.totals["held_up"]
    all_j = activity.totals["energy_j"]
    cpu_j = np.minimum(all_j, cpu_power_w * activity.totals["cpu_s"])
    spent_j = {_LOOKS["compute"]: cpu_j, ("radio", chart.BROWN): all_j - cpu_j}
    for axes, spent in ((time, spent_s), (energy, spent_j)):
        stack(axes, [(amounts[chosen], colour) for (_, colour), amounts in spent.items()])
        name_rows(axes, labels, named=axes is time)
    time.set(title="Time", xlabel=chart.MODELLED_TIME)
    energy.set(title="Energy", xlabel="Modelled energy (J)")
    chart.key(figure, dict(look for look, amounts in (*spent_s.items(), *spent_j.items()) if amounts.any()))
