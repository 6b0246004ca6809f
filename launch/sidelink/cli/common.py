"""The options that commands share, and where their output goes. Importing this must stay cheap: --help does it."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console

lazy from sidelink.scenarios import clock_overrides, load
lazy from sidelink_shared.config.scenario import Scenario
lazy from sidelink_shared.config.scenario_file import parse_settings


class Clock(StrEnum):
    emulated = "emulated"
    virtual = "virtual"
    host = "host"


ScenarioArg = Annotated[str, typer.Argument(help="A TOML file, or a built-in name: default, cai2019 or phones.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a scenario key; may be repeated.")
]
ClockOption = Annotated[
    Clock | None, typer.Option(help="Hold devices to their modelled speed, never wait, or measure the host.")
]
SpeedOption = Annotated[float | None, typer.Option(help="Run the emulated clock this many times faster than life.")]
OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write. [default: under runs/]")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def load_scenario(
    source: str, settings: list[str] | None, clock: Clock | None = None, speed: float | None = None
) -> Scenario:
    return load(source, parse_settings(settings or []) | clock_overrides(clock and clock.value, speed))


def console(stderr: bool = False) -> Console:
    """Results go to stdout and progress to stderr. Users' text is never read as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(result: Any) -> None:
    typer.echo(json.dumps(result, indent=2, allow_nan=False))
