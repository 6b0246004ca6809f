"""The report of one run."""

from collections import Counter
from typing import Any

import numpy as np

from sidelink.report import curves, fleet, text, timeline
from sidelink.report.activity import Activity, read_activity
from sidelink.report.history import History
from sidelink.report.page import Page, Table, Tile, scenario_text
from sidelink.results import Run
from sidelink.study.pooling import read_settings
from sidelink.study.tables import ESTIMATE
from sidelink.study.trial import idle_share
from sidelink_shared.data.files import reading

_METHODS: dict[str, tuple[str, Any]] = {  # how each key is told, unless it has its usual value
    "training.centralised": ("centralised", False),
    "strategy.name": ("{}", "FedAvg"),
    "training.algorithm": ("{}", "sgd"),
    "selection.devices": ("{:,} replies a round", None),
    "selection.policy": ("selection: {}", "random"),
    "selection.extra": ("{:.0%} more invited", 0),
    "selection.concurrency": ("asynchronous, {:,} at work", None),
    "compression.method": ("compression: {}", "off"),
    "training.deadline_s": ("deadline {:.4g} s", None),
    "training.partial_work": ("partial work", False),
}


def build(run: Run) -> Page:
    history, summary = History.of(run), run.summary
    with reading(run.folder / "fleet.json", "JSON file"):
        power_w = {device["name"]: device["cpu_power_w"] for device in run.fleet["devices"]}
    activity, settings = read_activity(run, history), read_settings(run.folder)
    target = settings.get("training.target_accuracy")
    return Page(
        kind="run",
        title=run.folder.resolve().name,
        facts=_facts(summary, settings),
        warnings=_warnings(summary),
        notes=summary.get("unused") or (),
        tiles=_tiles(summary, target) if len(history) else [],
        sections=[
            curves.learning(history, target),
            timeline.timeline({"": activity}) if activity else None,
            timeline.totals(activity, power_w) if activity else None,
            fleet.fleet_map(run),
            fleet.label_mix(run),
            curves.clocks(history, summary["clock"], summary["speed"]),
            _events(run),
            _devices(run, activity) if activity else None,
            _origin(summary),
        ],
        listings={"Scenario": scenario_text(run.folder)},
    )


def _facts(summary: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    devices = sum(value for key, value in settings.items() if key.startswith("devices.") and key.endswith(".count"))
    shown = {"Flower app": "app.path"}
    if "app.path" not in settings:
        shown = {"data": "data.source", "model": "model.kind", "D2D": "d2d.policy", "edge": "edge.policy"}
    methods = [
        words.format(settings[key]) for key, (words, usual) in _METHODS.items() if settings.get(key, usual) != usual
    ]
    planned = summary["status"] != "complete" and summary["rounds"]  # an app's are not known beforehand
    return [
        text.count(devices, "device"),
        text.count(planned or summary["rounds_done"], "round"),
        *(f"{title}: {str(settings[key]).rpartition('/')[2]}" for title, key in shown.items()),
        *methods,
        text.clock_name(summary["clock"], summary["speed"]),
        f"seed {settings['seed']}",
    ]


def _warnings(summary: dict[str, Any]) -> list[str]:
    warnings = []
    done = text.count(summary["rounds_done"], "round") + (f" of {summary['rounds']:,}" if summary["rounds"] else "")
    if summary["status"] == "failed":
        warnings.append(f"This run failed after {done}: {summary['error']}")
    elif summary["status"] == "running":
        warnings.append(f"This run is still running, after {done}.")
    elif summary["status"] != "complete":
        warnings.append(f"This run is unfinished: it was interrupted after {done}.")
    if summary.get("compute_is_estimate"):
        warnings.append(ESTIMATE)
    if late := summary["late_rounds"]:
        warnings.append(
            f"The host fell behind the emulated clock in {text.count(len(late), 'round')}, by "
            f"{text.number(summary['late_s'])} s in all, so measured time runs long. Modelled time is not affected."
        )
    return warnings


def _tiles(summary: dict[str, Any], target: float | None) -> list[Tile]:
    accuracy, modelled_s, baseline_s = summary["accuracy"], summary["modelled_s"], summary["baseline_s"]
    origin = "estimated" if summary.get("compute_is_estimate") else "modelled"
    gain = "compute is an estimate" if summary.get("compute_is_estimate") else ""
    if baseline_s and modelled_s and summary["status"] == "complete":
        exact = summary["format"] > 1 or summary["steady_world"]  # format 1 gave a forecast in any world
        gain = f"{text.number(baseline_s)} s with no offloading"
        gain += f": gain {baseline_s / modelled_s:.2f}" if exact else ", in a steady world"
    idle, rounds = idle_share(summary), text.count(summary["rounds_done"], "round")
    if target and summary["status"] == "complete":
        rounds += f": the target of {target * 100:g}% was {'reached' if summary.get('reached_target') else 'missed'}"
    wasted = f"; {text.number(summary['wasted_j'])} J on unused replies" if summary.get("wasted_j") else ""
    moved = f"with {summary['samples_moved']:,} samples moved"
    if "samples_sent" in summary:
        moved = f"raw samples that left their device: {summary['samples_sent']:,}"
    return [
        *([] if accuracy is None else [Tile("Accuracy", text.percent(accuracy, 2), f"after {rounds}")]),
        Tile("Modelled time", f"{text.number(modelled_s)} s", gain),
        Tile(
            "Measured time",
            f"{text.number(summary['measured_s'])} s",
            text.clock_name(summary["clock"], summary["speed"]),
        ),
        *([] if idle is None else [Tile("Idle share", text.percent(idle), "of invited devices' time, spent waiting")]),
        Tile("Energy", f"{text.number(summary['energy_j'])} J", f"{origin}, on all devices{wasted}"),
        Tile("Traffic", f"{text.number(summary['bytes'] / text.MEGABYTE)} MB", moved),
    ]


def _events(run: Run) -> Table:
    rows = [[str(row["round"]), row["kind"], row["device"] or "", row["detail"] or ""] for row in run.events]
    counts = text.tally(Counter(row["kind"] for row in run.events))
    caption = counts if rows else "None: no device was lost, no reply was rejected and no plan was changed."
    return Table("Events", ["Round", "Kind", "Device", "Detail"] if rows else [], rows, caption)


def _devices(run: Run, activity: Activity) -> Table:
    profiles = {device["name"]: device for device in run.fleet["devices"]}
    phases = ("transfer", "download", "compute", "offload", "upload", "discarded")
    columns = {f"{phase.capitalize()} (s)": activity.totals[phase] for phase in phases}
    columns["Waiting (s)"] = activity.totals["held_up"] + activity.totals["waiting"] + activity.totals["absent"]
    columns["Energy (J)"] = activity.totals["energy_j"]
    totals = np.column_stack(list(columns.values()))
    rows = []
    for name, figures in zip(activity.names, totals.tolist(), strict=True):
        samples = (profiles.get(name, {}).get(key) for key in ("samples", "samples_after"))
        rows.append([name, *("" if held is None else f"{held:,}" for held in samples), *map(text.number, figures)])
    header = ["Device", "Samples before", "Samples after", *columns]
    return Table("Devices", header, rows, "Modelled, over the whole run.", range(1, len(header)), folded=True)


def _origin(summary: dict[str, Any]) -> Table:
    apart = {"start-up": "startup_s", "planning": "plan_s", "scoring": "scoring_s"}
    parts = {
        "Measured apart": {name: summary[key] and f"{text.number(summary[key])} s" for name, key in apart.items()},
        "Versions": summary["versions"],
        "Host": summary["host"],
        "SHA-256": summary["hashes"],
    }
    rows = [
        [title, ", ".join(f"{name} {value}" for name, value in part.items() if value)] for title, part in parts.items()
    ]
    return Table("Provenance", [], rows, folded=True)
