"""The command line: a thin layer over the Python API. Commands import what they need when they run."""

import sys

import typer

from sidelink_shared.errors import SidelinkError

app = typer.Typer(
    help="Federated learning on unequal devices, with real processes and real bytes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app(prog_name="sidelink")
    except SidelinkError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        typer.echo(f"error: {error.filename or 'system'}: {error.strerror or error}", err=True)
        sys.exit(1)
