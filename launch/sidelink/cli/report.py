"""`sidelink report`."""

from pathlib import Path
from typing import Annotated

import typer

from sidelink.cli.common import JsonOption, print_json
from sidelink.cli.study import HoldOption, TargetOption
lazy from sidelink.report import write_report
lazy from sidelink.report.page import figures_folder


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run, comparison or sweep folders. Several are compared.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A folder or an .html file. By default in the one RUN, or runs/."),
    ] = None,
    target: TargetOption = None,
    hold: HoldOption = None,
    figures: Annotated[bool, typer.Option("--figures", help="Also save each figure as PNG and PDF.")] = False,
    json: JsonOption = False,
) -> None:
    """Write the HTML report of runs or studies."""
    path = write_report(folders, out, target=target, hold=hold, figures=figures)
    saved = str(figures_folder(path)) if figures else None
    if json:
        print_json({"report": str(path), "figures": saved})
    else:
        typer.echo(f"Wrote {path}" + (f", and its figures in {saved}" if saved else ""))
