"""`sidelink deploy` and `submit`, and the commands that a deployment's start scripts run."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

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
from sidelink.cli.run import ReportOption, show
from sidelink_shared.errors import InputError
lazy from sidelink.cli.progress import RunProgress
lazy from sidelink.deploy import hosts, submitting, writing

FolderArg = Annotated[Path, typer.Argument(help="This host's folder, as sidelink deploy wrote it.")]


def deploy(
    scenario: ScenarioArg = "default",
    server: Annotated[str, typer.Option(metavar="HOST", help="Where devices reach the server.")] = "127.0.0.1",
    edge: Annotated[
        str | None, typer.Option(metavar="HOST", help="The same for the edge. [default: the server]")
    ] = None,
    port: Annotated[int, typer.Option(help="The server's port; the other ports follow it.")] = 9092,
    share: Annotated[
        bool, typer.Option("--share", help="You own every device: let each share what the scenario allows.")
    ] = False,
    settings: SetOption = None,
    clock: ClockOption = None,
    speed: SpeedOption = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("deployment"),
    json: JsonOption = False,
) -> None:
    """Write each real machine's data, keys and start script."""
    loaded = load_scenario(scenario, settings, clock, speed)
    written = writing.deploy(loaded, out, server=server, edge=edge, port=port, share=share)
    if json:
        devices = {name: str(folder) for name, folder in written.devices.items()}
        print_json({"server": str(written.server), "edge": written.edge and str(written.edge), "devices": devices})
        return
    hosts = {written.server: server, written.edge: edge or server}
    hosts |= {folder: f"the device {name}" for name, folder in written.devices.items()}
    typer.echo("Copy each folder to its host, and run its script there:")
    for folder, host in hosts.items():
        if folder:
            typer.echo(f"  {shlex.quote(str(folder / 'start.sh'))}  on {host}")
    typer.echo(f"Then, on the server: sidelink submit {shlex.quote(str(written.server))}")
    if not share:
        typer.echo("No device shares samples or label counts until its owner edits [sharing] in its device.toml.")


def submit(
    folder: FolderArg = Path(),
    out: OutOption = None,
    resume: Annotated[Path | None, typer.Option(metavar="RUN", help="Finish this run instead.")] = None,
    patience_s: Annotated[float, typer.Option(min=1, help="How long to wait for one more device to join.")] = 120,
    report: ReportOption = True,
    json: JsonOption = False,
) -> None:
    """On a deployment's server: run its scenario with flwr run."""
    if out and resume:
        raise InputError("--out: a resumed run goes on in its own folder")
    with RunProgress(f"sidelink submit {shlex.quote(str(folder))} --resume") as progress:
        result = submitting.submit(
            folder,
            out=resume or out,
            resume=bool(resume),
            patience_s=patience_s,
            report=report,
            watcher=progress,
            announce=lambda line: print(line, file=sys.stderr),
        )
    show(result, json)


def device(folder: FolderArg = Path()) -> None:
    """Serve a deployment's device, beside its SuperNode."""
    hosts.serve_device(folder, typer.echo)


def edge(folder: FolderArg = Path()) -> None:
    """Serve a deployment's edge."""
    hosts.serve_edge(folder, typer.echo)


def gate(folder: FolderArg = Path()) -> None:
    """Register the devices with the SuperLink, and open its Fleet API to them."""
    hosts.serve_gate(folder, typer.echo)


def relay(folder: FolderArg = Path()) -> None:
    """Run the installed ClientApp for a SuperNode, and never the server's code."""
    hosts.serve_relay(folder)
