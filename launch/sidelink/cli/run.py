"""`sidelink run`, `resume` and `init`."""

import itertools
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from sidelink import IMPORTED_AT
from sidelink.cli.common import (
    ClockOption,
    JsonOption,
    OutOption,
    ScenarioArg,
    SetOption,
    SpeedOption,
    load_scenario,
    print_json,
)
from sidelink_shared.errors import InputError
lazy from sidelink.results import Run

ReportOption = Annotated[bool, typer.Option(help="Write report.html when the run ends.")]


def run(
    scenario: ScenarioArg = "default",
    app: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run this Flower project on the scenario's fleet.")
    ] = None,
    settings: SetOption = None,
    clock: ClockOption = None,
    speed: SpeedOption = None,
    out: OutOption = None,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Run a scenario with real processes. With none, nine phones use D2D and edge offloading."""
    from sidelink.cli.flower_app import app_settings
    from sidelink.local import process

    loaded = load_scenario(scenario, [*app_settings(app), *(settings or [])], clock, speed)
    with process.supervisor_for(loaded) as supervisor:  # it imports Flower while this process loads the data
        from sidelink import running
        from sidelink.cli.flower_app import AppProgress
        from sidelink.cli.progress import RunProgress

        with AppProgress() if loaded.app else RunProgress() as progress:
            result = running.start(supervisor, loaded, out, report, progress, IMPORTED_AT, only_run=True)
    show(result, json)


def resume(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of an interrupted run.")],
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Finish an interrupted run."""
    from sidelink import running
    from sidelink.cli.progress import RunProgress

    with RunProgress() as progress:
        result = running.resume(folder, report=report, watcher=progress)
    show(result, json)


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.toml"),
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The same, as an option.")] = None,
    source: Annotated[
        str, typer.Option("--from", metavar="NAME", help="The built-in scenario: default, cai2019 or phones.")
    ] = "default",
    json: JsonOption = False,
) -> None:
    """Write a commented scenario to edit."""
    from sidelink.scenarios import BUILT_IN

    if source not in BUILT_IN:
        raise InputError(f"--from {source}: not a built-in scenario ({', '.join(BUILT_IN)})")
    path = out or path
    path = path / "scenario.toml" if path.is_dir() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(BUILT_IN[source].read_bytes())
    except FileExistsError:
        raise InputError(f"{path}: already exists; name another file") from None
    if json:
        print_json({"scenario": str(path)})
    else:
        typer.echo(f"Wrote {path}. Edit it, then: sidelink run {shlex.quote(str(path))}")


def show(result: Run, json: bool) -> None:
    summary = result.summary
    if summary["late_rounds"]:
        share = summary["late_s"] / summary["measured_s"]
        typer.echo(
            f"The host fell behind the emulated clock in round {_ranges(summary['late_rounds'])}, "
            f"by {summary['late_s']:.2g} s in all ({share:.1%} of the measured time).",
            err=True,
        )
    if json:
        print_json(summary | {"folder": str(result.folder)})
        return
    clock = f"{summary['clock']} clock" + (f", speed {summary['speed']:g}" if summary["clock"] == "emulated" else "")
    accuracy = summary["accuracy"]
    lines = {
        "accuracy": accuracy is not None and f"{accuracy:.4f} after {summary['rounds_done']} rounds",
        "modelled time": f"{summary['modelled_s']:.4g} s",
        "measured time": f"{summary['measured_s']:.4g} s ({clock})",
        "overhead": summary["clock"] != "virtual"
        and f"{summary['overhead_s']:.3g} s of it in messages and polling, beyond each round's slowest device",
        "gain": summary["format"] > 1 and summary["baseline_s"] and _gain(summary),
        "moved": f"{summary['samples_moved']:,} samples between devices"
        + (f", {summary['components_offloaded']:,} components to the edge" if summary["components_offloaded"] else "")
        + (f"; {summary['samples_sent']:,} raw samples left their device" if summary.get("samples_sent") else ""),
        "unused": "; ".join(summary.get("unused", ())),
        "target": summary.get("reached_target") is not None and ("reached" if summary["reached_target"] else "missed"),
        "energy": f"{summary['energy_j']:.4g} J",
        "events": ", ".join(f"{count} {kind}" for kind, count in summary["event_counts"].items()),
        "run folder": result.folder,
    }
    if summary.get("compute_is_estimate"):
        from sidelink.cli.flower_app import app_lines

        lines |= app_lines(summary)
    typer.echo("\n".join(f"{label:<14} {text}" for label, text in lines.items() if text))


def _gain(summary: dict[str, Any]) -> str:
    baseline = f"{summary['baseline_s']:.4g} s modelled with no offloading"
    return f"{summary['baseline_s'] / summary['modelled_s']:.2f} times, against {baseline}"


def _ranges(rounds: list[int]) -> str:
    """Such as 0, 3-7."""
    spans = [[n for _, n in span] for _, span in itertools.groupby(enumerate(rounds), lambda pair: pair[1] - pair[0])]
    return ", ".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)
