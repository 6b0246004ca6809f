"""The command line: a thin layer over the Python API. Commands import what they need when they run."""

from typing import Annotated
lazy import importlib.metadata

import typer
import typer.core

from sidelink.cli import deploy, offloader, plan, report, reproduce, run, study

vars(typer.core)["HAS_RICH"] = False  # or it escapes [default: ...] for Rich, even in plain help

app = typer.Typer(
    help="Federated learning on unequal devices, with real processes and real bytes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(plan.plan)
app.command()(study.compare)
app.command()(study.sweep)
app.command()(report.report)
app.command()(run.resume)
app.command()(run.init)
for command in (deploy.deploy, deploy.submit, deploy.device, deploy.edge, deploy.gate, deploy.relay):
    app.command(hidden=command in (deploy.gate, deploy.relay))(command)
app.add_typer(offloader.app, name="offloader")
app.add_typer(reproduce.app, name="reproduce")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sidelink {importlib.metadata.version('sidelink')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass
