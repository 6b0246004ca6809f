"""`sidelink compare` and `sweep`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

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
lazy from sidelink.cli.study_progress import StudyProgress
lazy from sidelink.report import NAME, text
lazy from sidelink.study import comparing, sweeping, tables
lazy from sidelink.study.results import Study
lazy from sidelink.study.tables import Grid
lazy from sidelink_shared.config.scenario_file import parse_settings

SeedsOption = Annotated[int, typer.Option(help="Repeat each run under this many seeds, from the scenario's own.")]
TargetOption = Annotated[
    float | None,
    typer.Option(
        metavar="ACCURACY",
        help="The accuracy to time, such as 0.85. By default the scenario's, or where the first row ends.",
    ),
]
HoldOption = Annotated[
    int | None, typer.Option(metavar="ROUNDS", help="The target must hold for this many scored rounds in a row.")
]
WorkersOption = Annotated[int | None, typer.Option(help="How many runs go at once. By default one for each core.")]
ClusterOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Hand the runs, with your code and data, to this Dask scheduler.")
]
StudyClockOption = Annotated[
    Clock | None, typer.Option(help="Virtual by default. Emulated also measures each run at its modelled speed.")
]
ReportOption = Annotated[bool, typer.Option(help="Write report.html, and its figures as PNG and PDF.")]


def compare(
    scenario: ScenarioArg = "default",
    methods: Annotated[
        str | None, typer.Option(metavar="A,B+C", help="The rows: built-in methods, or the scenario's by name.")
    ] = None,
    seeds: SeedsOption = 1,
    tune_seeds: Annotated[int, typer.Option(help="Tune each method's grid on this many other seeds; 0 doesn't.")] = 3,
    target: TargetOption = None,
    hold: HoldOption = None,
    deadline: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="When stragglers are dropped. By default two thirds of devices meet it."),
    ] = None,
    settings: SetOption = None,
    clock: StudyClockOption = None,
    speed: SpeedOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    out: OutOption = None,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Set methods side by side: time, energy and traffic to a target.

    The rows are those of --methods, or the scenario's [[methods]], or else no offloading, dropping stragglers, D2D,
    the edge, and both. Built in are fedavg, fedavgm, fedadam, fedprox, deadline, partial-work, over-selection, fedbuff,
    oort, fednova, scaffold, quantise, top-k, d2d, edge and centralised; + combines them, as in fedavgm+d2d.
    """
    rows = {"methods": methods, "tune_seeds": tune_seeds, "deadline_s": deadline}
    runs = {"seeds": seeds, "target": target, "hold": hold, "speed": speed, "workers": workers, "cluster": cluster}
    _show(_watched(comparing.compare, scenario, settings, clock, out=out, report=report, **rows, **runs), report, json)


def sweep(
    scenario: ScenarioArg = "default",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A key and its values; repeat it for a grid.")
    ] = None,
    seeds: SeedsOption = 1,
    target: TargetOption = None,
    hold: HoldOption = None,
    app: Annotated[Path | None, typer.Option(metavar="DIR", help="A Flower project to run on the fleet.")] = None,
    settings: SetOption = None,
    clock: StudyClockOption = None,
    speed: SpeedOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    out: OutOption = None,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """Run a grid of settings. Repeat the command to finish or extend it."""
    rows = {"vary": sweeping.parse_vary(vary or []), "app": app}
    runs = {"seeds": seeds, "target": target, "hold": hold, "speed": speed, "workers": workers, "cluster": cluster}
    _show(_watched(sweeping.sweep, scenario, settings, clock, out=out, report=report, **rows, **runs), report, json)


def _watched(
    study: Callable[..., Study], scenario: str, settings: list[str] | None, clock: Clock | None, **options: Any
) -> Study:
    overrides = parse_settings(settings or [])
    with StudyProgress() as progress:
        return study(scenario, overrides=overrides, clock=clock and clock.value, watcher=progress, **options)


def _show(study: Study, report: bool, json: bool) -> None:
    path = str(study.folder / NAME) if report else None
    if json:
        facts = {"kind": study.kind, "folder": str(study.folder), "report": path, "clocks": study.clocks}
        facts_too = {"target": study.target, "hold": study.hold, "notes": study.notes}
        print_json(facts | facts_too | {"table": study.table, "runs": study.runs, "tuning": study.tuning})
    else:
        print_tables(study)
        hint = ["This is one seed; --seeds 6 adds the spread."] if len(study.arms[0].trials) == 1 else []
        where = f"Tables and runs are in {study.folder}" + (f"\nThe report is {path}" if path else "")
        typer.echo("\n".join(["", *study.notes, *hint, *tables.warnings(study), where]))
    study.raise_if_unfinished()


def print_tables(study: Study) -> None:
    varied = study.arms[0].settings if study.kind == "sweep" else {}
    values = {arm.label: ", ".join(text.value(arm.settings[key]) for key in varied) for arm in study.arms}
    console().print(study.name + (f", by {', '.join(varied)}" if varied else "") + f": {', '.join(study.clocks)}")
    for grid in filter(
        None, [tables.tuned(study), tables.whole_run(study), tables.to_target(study), tables.gains(study)]
    ):
        print_grid(grid, values)


def print_grid(grid: Grid, labels: dict[str, str] | None = None) -> None:
    """`labels` has shorter ones, where keys would not fit in 80 columns."""
    table = figures_table(*(heading.replace(" ", "\n", 1) for heading in grid.header))
    for column in table.columns[1 : grid.words]:
        column.justify, column.overflow = "left", "fold"
    for label, *cells in grid.rows:
        label, *caveats = label.split("\n")
        table.add_row("\n".join([(labels or {}).get(label) or label, *caveats]), *cells)
    console().print(f"\n{grid.title}. {grid.caption}".rstrip(), table)
