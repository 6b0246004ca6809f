"""Figures of the fleet: where its devices stand, what moved between them, and which labels they hold."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from sidelink.report import chart, text, timeline
from sidelink.report.chart import Chart
from sidelink.report.history import Floats
from sidelink.results import Run

Device = dict[str, Any]  # an entry of fleet.json
Flows = list[tuple[tuple[str, str], int]]  # sender and receiver, and samples

_MOST_ARROWS = 400
_FEW_DEVICES = 20  # up to this many are named on the map
_SPEEDS = LinearSegmentedColormap.from_list("speeds", ["#d7e8f8", chart.BLUE, "#0e2747"])
_GIGA = 1e9
_ARROWHEAD_AT = 0.68  # of the way along a link
_ARROWHEADS: dict[str, Any] = {  # arrows too short for a shaft, which shrink to the length that they are given
    **{"angles": "xy", "pivot": "mid", "units": "inches", "scale_units": "inches", "scale": 1, "minlength": 0},
    **{"width": 0.03, "headwidth": 7, "headlength": 9, "headaxislength": 7.5, "color": "#c9760a", "zorder": 2.5},
}


def fleet_map(run: Run) -> Chart | None:
    if not (devices := run.fleet["devices"]):
        return None
    net: Counter[tuple[str, str]] = Counter()
    for row in run.transfers:
        net[row["from"], row["to"]] += row["samples"]
        net[row["to"], row["from"]] -= row["samples"]
    flows, moved = (+net).most_common(), sum(row["samples"] for row in run.transfers)
    caption = "Darker devices are faster. No samples moved."
    if moved:
        caption = f"Darker devices are faster. {moved:,} samples moved"
        caption += f" in {text.count(len(run.transfers), 'transfer')}. An arrow's width is the net flow on its link"
        caption += f", at most {flows[0][1]:,} samples." if flows else "; here every swap was even."
    if len(flows) > _MOST_ARROWS:
        caption += f" The {_MOST_ARROWS} largest of {len(flows):,} are drawn."
    return Chart("map", "Devices and transfers", caption, partial(_draw_map, devices, flows[:_MOST_ARROWS]), 5.6)


def label_mix(run: Run) -> Chart | None:
    devices = [device for device in run.fleet["devices"] if device.get("label_counts")]
    if not devices:
        return None
    before = np.array([device["label_counts"] for device in devices], float)
    after = np.array([device.get("label_counts_after") or [0] * before.shape[1] for device in devices], float)
    caption = (
        "The labels that each device owns, and those that it trained on at the end. Skew is the share of all samples "
        "that would have to change label for every device to match the fleet."
    )
    if hidden := len(run.fleet["devices"]) - len(devices):
        caption += f" Left out: {text.count(hidden, 'device')} that shared no label counts."
    if before.shape[1] > len(chart.SERIES):
        caption += f" The {before.shape[1]:,} labels run in order through the colours, which repeat."
    names = [device["name"] for device in devices]
    draw = partial(_draw_labels, names, run.fleet["label_names"], {"Before": before, "After": after})
    caption += timeline.rows_note(len(names))
    return Chart("labels", "Label mix", caption, draw, timeline.rows_height_in(len(names)) + 1.45)


def skew(counts: Floats) -> float:
    """The total variation distance between each device's labels and the fleet's, weighted by its samples."""
    total = counts.sum() or 1
    return float(np.abs(counts - np.outer(counts.sum(axis=1), counts.sum(axis=0) / total)).sum() / 2 / total)


def _draw_map(devices: list[Device], flows: Flows, figure: Figure) -> None:
    (axes,) = chart.panels(figure, top_in=0.15, right_in=1.2)
    places = {device["name"]: np.array(device["position_m"]) for device in devices}
    speeds = np.array([device["flops_per_s"] for device in devices]) / _GIGA
    few = len(devices) <= _FEW_DEVICES
    shade = LogNorm(speeds.min() / 1.05, speeds.max() * 1.05)
    x, y = np.array(list(places.values())).T
    area_pt2 = np.clip(5000 / len(devices), 10, 170)
    dots = axes.scatter(x, y, area_pt2, speeds, cmap=_SPEEDS, norm=shade, edgecolors=chart.INK, lw=0.5, zorder=3)
    axes.scatter([0], [0], s=130, marker="^", color=chart.RED, edgecolors="white", zorder=4)
    for name, (east, north) in {"server": np.zeros(2), **(places if few else {})}.items():
        box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        axes.annotate(
            text.label(name, 24), (east, north), (0, 10), textcoords="offset points", ha="center", bbox=box, zorder=5
        )
    _draw_flows(axes, places, flows, widest_pt=6 if few else 3)
    axes.set(xlabel="East of the server (m)", ylabel="North of the server (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.09)
    scale = figure.colorbar(dots, figure.add_axes((0.905, 0.25, 0.014, 0.55)), label="Device speed (GFLOP/s)")
    scale.set_ticks(np.unique(np.geomspace(speeds.min(), speeds.max(), 4).round(9)).tolist())
    scale.ax.yaxis.set(major_formatter=FuncFormatter(lambda value, _: text.number(value)), minor_locator=NullLocator())
    scale.outline.set(visible=False)


def _draw_flows(axes: Axes, places: dict[str, Floats], flows: Flows, widest_pt: float) -> None:
    if not flows:
        return
    starts, ends = (np.array([places[pair[side]] for pair, _ in flows]) for side in (0, 1))
    widths_pt = np.maximum(0.7, widest_pt * np.array([samples for _, samples in flows]) / flows[0][1])
    along = (ends - starts).T
    heading = along / np.maximum(np.hypot(*along), 1e-9)
    lines = np.stack([starts, ends], axis=1)
    axes.add_collection(LineCollection(list(lines), linewidths=widths_pt, color=chart.ORANGE, alpha=0.6))
    length_in = (2.5 + 2 * widths_pt) / 72
    axes.quiver(*(starts.T + _ARROWHEAD_AT * along), *(heading * length_in), **_ARROWHEADS)


def _draw_labels(names: list[str], label_names: list[str], counts: dict[str, Floats], figure: Figure) -> None:
    chosen, labels = timeline.shown_rows(names)
    grid = chart.panels(figure, 1, 2, left_in=chart.names_width_in(labels), bottom_in=1.05, gap_in=0.4)
    widest = max(table[chosen].sum(axis=1).max() for table in counts.values()) or 1
    top, colours = np.arange(len(chosen))[:, None] - timeline.THICKNESS / 2, len(chart.SERIES)
    for axes, (title, table) in zip(grid, counts.items(), strict=True):
        widths = table[chosen]
        lefts = widths.cumsum(axis=1) - widths
        for first, colour in enumerate(chart.SERIES):
            chart.bars(axes, lefts[:, first::colours], widths[:, first::colours], top, timeline.THICKNESS, colour)
        axes.set(title=f"{title}: skew {text.percent(skew(table), 0)}", xlabel="Samples", xlim=(0, widest))
        timeline.name_rows(axes, labels, named=axes is grid[0])
    if len(label_names) <= colours:
        shown = [text.label(name, 20) for name in label_names]
        chart.key(figure, dict(zip(shown, chart.SERIES, strict=False)), 5 if len("".join(shown)) > 70 else None)
