"""`sidelink compare` and `sweep`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidelink.cli.common import (
    Clock,
    JsonOption,
    OutOption,
    ScenarioArg,
    SetOption,
    SpeedOption,
    console,
    print_json,
)
from sidelink.cli.offloader import figures_table

if TYPE_CHECKING:
    from sidelink.study.results import Study

SeedsOption = Annotated[int, typer.Option(help="Repeat each run under this many seeds, from the scenario's own.")]
TargetOption = Annotated[
    float | None,
    typer.Option(metavar="ACCURACY", help="The accuracy to time, such as 0.85. [default: where the first row ends]"),
]
StudyClockOption = Annotated[
    Clock | None, typer.Option(help="Emulated also measures each run at its modelled speed. [default: virtual]")
]
ReportOption = Annotated[bool, typer.Option(help="Write report.html, and its figures as PNG and PDF.")]


def compare(
    scenario: ScenarioArg = "default",
    seeds: SeedsOption = 1,
    target: TargetOption = None,
    deadline: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="When stragglers are dropped. [default: two thirds of devices meet it]"),
    ] = None,
    settings: SetOption = None,
    clock: StudyClockOption = None,
    speed: SpeedOption = None,
    out: OutOption = None,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Set five methods side by side.

    They are no offloading, dropping stragglers, D2D, the edge, and both.
    """
    from sidelink.study import comparing

    shared = {"seeds": seeds, "target": target, "speed": speed, "out": out, "report": report}
    _show(_watched(comparing.compare, scenario, settings, clock, deadline_s=deadline, **shared), report, json)


def sweep(
    scenario: ScenarioArg = "default",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A key and its values; repeat it for a grid.")
    ] = None,
    seeds: SeedsOption = 1,
    target: TargetOption = None,
    app: Annotated[Path | None, typer.Option(metavar="DIR", help="A Flower project to run on the fleet.")] = None,
    settings: SetOption = None,
    clock: StudyClockOption = None,
    speed: SpeedOption = None,
    out: OutOption = None,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Run a grid of settings. Repeat the command to finish or extend it."""
    from sidelink.study import sweeping

    shared = {"seeds": seeds, "target": target, "speed": speed, "out": out, "report": report}
    grid = sweeping.parse_vary(vary or [])
    _show(_watched(sweeping.sweep, scenario, settings, clock, vary=grid, app=app, **shared), report, json)


def _watched(
    study: Callable[..., "Study"], scenario: str, settings: list[str] | None, clock: Clock | None, **options: Any
) -> "Study":
    from sidelink.cli.study_progress import StudyProgress
    from sidelink_shared.config.scenario_file import parse_settings

    overrides = parse_settings(settings or [])
    with StudyProgress() as progress:
        return study(scenario, overrides=overrides, clock=clock and clock.value, watcher=progress, **options)


def _show(study: "Study", report: bool, json: bool) -> None:
    from sidelink.report import NAME, text
    from sidelink.study import tables

    path = str(study.folder / NAME) if report else None
    if json:
        facts = {"kind": study.kind, "folder": str(study.folder), "report": path, "clocks": study.clocks}
        print_json(facts | {"target": study.target, "notes": study.notes, "table": study.table, "runs": study.runs})
    else:
        table = figures_table("", *(column.heading.replace(" ", "\n", 1) for column in tables.COLUMNS.values()))
        varied = study.arms[0].settings if study.kind == "sweep" else {}
        for arm, (label, *cells) in zip(study.arms, tables.in_words(study), strict=True):
            values = ", ".join(text.value(arm.settings[key]) for key in varied)  # keys would not fit in 80 columns
            table.add_row(label.replace(arm.label, values or arm.label), *cells)
        title = study.name + (f", by {', '.join(varied)}" if varied else "")
        console().print(f"{title}: {', '.join(study.clocks)}", table, "")
        hint = ["This is one seed; --seeds 5 adds the spread."] if len(study.arms[0].trials) == 1 else []
        where = f"Tables and runs are in {study.folder}" + (f"\nThe report is {path}" if path else "")
        typer.echo("\n".join([*tables.notes(study), *hint, *tables.warnings(study), where]))
    study.raise_if_unfinished()
