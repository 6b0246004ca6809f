"""`sidelink reproduce`: a paper's figures and table beside ours."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from sidelink.cli.common import JsonOption, OutOption, SetOption, SpeedOption, console, print_json
from sidelink.cli.offloader import SeedOption, figures_table, progress_bars
from sidelink.cli.study import SeedsOption, StudyClockOption, print_grid
lazy from sidelink.cli.study_progress import StudyProgress
lazy from sidelink.reproduce import cai2019 as cai
lazy from sidelink.reproduce import meng2019 as meng
lazy from sidelink.reproduce.race import D2D_BPS, Race, gain_text
lazy from sidelink.reproduce.race import reproduce as reproduce_race
lazy from sidelink.study import tables
lazy from sidelink_shared.config.scenario_file import parse_settings

app = typer.Typer(
    help="Redraw a paper's figures with its numbers beside ours, or race every method.", no_args_is_help=True
)


@app.command()
def cai2019(
    out: OutOption = None,
    seeds: SeedsOption = 1,
    clock: StudyClockOption = None,
    speed: SpeedOption = None,
    json: JsonOption = False,
) -> None:
    """D2D offloading: loss and accuracy against time, from real runs of 10 to 50 rounds."""
    with StudyProgress() as progress:
        result = cai.reproduce(out, seeds, clock.value if clock else None, speed, progress)
    if json:
        print_json(asdict(result))
    else:
        _show_cai(result)


@app.command()
def meng2019(out: OutOption = None, seed: SeedOption = 0, json: JsonOption = False) -> None:
    """Learned edge offloading: delay and energy over 10,000 tasks."""
    with progress_bars() as progress:
        result = meng.reproduce(out, seed, progress)
    if json:
        print_json(asdict(result))
    else:
        _show_meng(result)


@app.command()
def race(
    out: OutOption = None,
    seeds: SeedsOption = 10,
    fashion: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Add FashionMNIST, from this folder. It is downloaded if it is not there."),
    ] = None,
    settings: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Every rival and Sidelink on 100 phones with true costs, timed to one accuracy."""
    with StudyProgress() as progress:
        result = reproduce_race(out, seeds, fashion, parse_settings(settings or []), progress)
    if json:
        worlds = {name: study.table for name, study in result.worlds.items()}
        print_json(
            {"folder": str(result.folder), "table": result.table.table, "worlds": worlds, "map": result.gain_map}
        )
    else:
        _show_race(result)


def _show_race(result: Race) -> None:
    for name, study in {"phones": result.table, **result.worlds}.items():
        for grid in filter(None, (tables.to_target(study), tables.gains(study))):
            print_grid(replace(grid, title=f"{name}: {grid.title}"))
    rows = [[skew, *(gain_text(study, 1 + n) for n in range(len(D2D_BPS)))] for skew, study in result.skews.items()]
    header = ["", *(f"{bps / 1e6:g} Mbit/s" for bps in D2D_BPS)]
    print_grid(tables.Grid("Time gain by label skew and D2D rate", header, rows, f"The files are in {result.folder}."))


def _show_cai(result: cai.Reproduction) -> None:
    table = figures_table("D2D", "rounds", "modelled s", "measured s", "gain", "accuracy", "paper")
    for point in result.points:
        table.add_row(
            point.policy,
            str(point.rounds),
            f"{point.modelled_s:.2f}",
            f"{point.measured_s:.2f}",
            "-" if point.policy == "off" else f"{result.gain[point.rounds]:.3f}",
            f"{point.accuracy:.4f}" + ("" if point.accuracy_sd is None else f" ± {point.accuracy_sd:.4f}"),
            "-" if point.paper_accuracy is None else f"about {point.paper_accuracy}",
        )
    console().print(f"Cai et al. (2019): {result.clock}", table)
    typer.echo(
        "\nThese use the FLOP and bit counts that the paper prints. With those that the SVM really takes, the plan for "
        f"{cai.STATED_ROUNDS} rounds gains {result.planned_gain_with_real_costs:.2f} times."
    )
    typer.echo(f"Figures, their points and the runs are in {result.folder}")


def _show_meng(result: meng.Reproduction) -> None:
    table = figures_table("method", "delay s", "paper", "energy J", "sum", "paper", "saved", "paper")
    for name, (title, _, _) in meng.METHODS.items():
        ours, paper = (_meng_cells(totals, name) for totals in (result.ours, result.paper))
        table.add_row(title, ours[0], paper[0], ours[1], ours[2], paper[2], ours[3], paper[3])
    console().print(f"Meng et al. (2019): totals over {result.tasks:,} tasks", table)
    typer.echo("\nJohnson also moves the components that must stay local, and overlaps tasks, so it beats the optimum.")
    for name, reason in result.missing.items():
        typer.echo(f"{meng.METHODS[name][0]} is missing. It {reason}")
    typer.echo(f"Figures and their points are in {result.folder}")


def _meng_cells(totals: dict[str, dict[str, float]], name: str) -> list[str]:
    """Delay, energy, their sum and the saving against all-local, or a dash where there is no figure."""
    known = totals.get(name, {})
    cells = [f"{known[measure]:,.1f}" if measure in known else "-" for measure in ("delay_s", "energy_j", "cost")]
    return [*cells, f"{1 - known['cost'] / totals['local']['cost']:.1%}" if known else "-"]
