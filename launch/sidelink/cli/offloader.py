"""`sidelink offloader train` and `evaluate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
lazy from rich import box
lazy from rich import progress as rich
lazy from rich.table import Column, Table

from sidelink.cli.common import JsonOption, SetOption, console, load_scenario, print_json
from sidelink.offloader import EPOCHS, TEST_TASKS, TRAINING_TASKS, Progress
lazy from sidelink.offloader import evaluation, training
lazy from sidelink.offloader.evaluation import Evaluation

app = typer.Typer(help="Train or score the edge offloader's network.", no_args_is_help=True)

SeedOption = Annotated[int, typer.Option(help="Decides every random draw.")]


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new file to write.")] = Path("network.npz"),
    seed: SeedOption = 0,
    tasks: Annotated[int, typer.Option(help="How many tasks Q-learning labels.")] = TRAINING_TASKS,
    epochs: Annotated[int, typer.Option(help="Passes over those labels.")] = EPOCHS,
    json: JsonOption = False,
) -> None:
    """Label tasks by Q-learning and fit a network to them.

    The defaults rebuild the shipped network. For a quick one, try --tasks 40000 --epochs 20. Needs the torch extra.
    """
    with progress_bars() as progress:
        network = training.train(out, seed, tasks, epochs, progress)
    if json:
        print_json(
            {"network": str(out), "network_hash": network.sha256, "seed": seed, "tasks": tasks, "epochs": epochs}
        )
    else:
        typer.echo(f"Wrote {out}. Score it with `sidelink offloader evaluate --network`, and use it as edge.network.")


@app.command()
def evaluate(
    scenario: Annotated[
        str | None, typer.Argument(help="Score this scenario's decisions, not those of the cai2019 variants.")
    ] = None,
    settings: SetOption = None,
    network: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A network to score, not the shipped one.")
    ] = None,
    seed: SeedOption = 0,
    tasks: Annotated[int, typer.Option(help="How many unseen tasks to draw from Meng's distribution.")] = TEST_TASKS,
    json: JsonOption = False,
) -> None:
    """Score every edge policy against the exact optimum."""
    own = load_scenario(scenario or "default", settings) if scenario or settings else None
    with progress_bars() as progress:
        result = evaluation.evaluate(network, own, seed, tasks, progress)
    if json:
        print_json(asdict(result))
        return
    console().print(f"{result.tasks:,} unseen tasks from Meng's distribution", _meng_table(result))
    console().print("\nThe decisions of runs: cost above exact", _policies_table(result))
    console().print("\n`learned` in each scenario: cost above exact", _runs_table(result))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and elsewhere a line as each stage starts."""
    stderr = console(stderr=True)
    stages: dict[str, rich.TaskID] = {}
    with rich.Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=total)
                if bars.disable:
                    stderr.print(f"{stage}...")
            bars.update(stages[stage], completed=done)

        yield show


def figures_table(first: str, *figures: str) -> Table:
    """A column of names, then columns of figures."""
    columns = [Column(title, justify="right") for title in figures]
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))


def _meng_table(result: Evaluation) -> Table:
    table = figures_table("policy", "delay s", "energy J", "cost", "above exact", "saved", "us a decision")
    for name, score in result.meng.items():
        totals = (f"{total:,.1f}" for total in (score.delay_s, score.energy_j, score.cost))
        table.add_row(
            name, *totals, _percent(score.above_exact), f"{score.saved:.1%}", f"{score.decision_s * 1e6:,.0f}"
        )
    return table


def _policies_table(result: Evaluation) -> Table:
    table = figures_table("policy", "mean", "worst scenario", "worst decision")
    for name, excess in result.runs_above_exact.items():
        table.add_row(name, *map(_percent, (excess.mean, excess.worst_scenario, excess.worst_decision)))
    return table


def _runs_table(result: Evaluation) -> Table:
    table = figures_table("scenario", "mu", "keep_blocks", "decisions", "mean", "worst", "whole run")
    for run in result.runs:
        learned = run.above_exact["learned"]
        shares = map(_percent, (learned.mean, learned.worst, run.run_above_exact))
        table.add_row(
            run.scenario, f"{run.energy_weight:g}", str(run.keep_blocks).lower(), f"{run.decisions:,}", *shares
        )
    return table


def _percent(share: float) -> str:
    return f"{100 * share:z,.2f}%"
