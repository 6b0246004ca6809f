"""What a report holds, and how it becomes a file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from sidelink.report.chart import Chart
from sidelink_server.record import files
from sidelink_shared.errors import InputError

_MARK = b'<meta name="generator" content="Sidelink">'
_HEAD_BYTES = 512  # the mark is within these
_MOST_ROWS = 500
_MOST_LETTERS = 50_000  # of a scenario


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # a cell's lines after the first are set smaller
    caption: str = ""
    numbers: range = range(0)  # the columns that are aligned right
    folded: bool = False


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    facts: Sequence[str]
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    tiles: Sequence[Tile] = ()
    sections: Sequence[Chart | Table | None] = ()  # None where there is nothing to show
    listings: dict[str, str] = field(default_factory=dict)  # files shown as they are, by title
    paper_figures: Sequence[Chart] = ()  # saved with the figures, and not shown


def write(page: Page, path: Path, figures: bool) -> None:
    if path.exists():
        with path.open("rb") as file:
            if _MARK not in file.read(_HEAD_BYTES):
                raise InputError(f"{path}: already exists, and is not a Sidelink report; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    sections = list(filter(None, page.sections))
    if copies := figures_folder(path) if figures else None:
        copies.mkdir(exist_ok=True)
        for chart in page.paper_figures:
            chart.save(copies)
    pictures = {section.name: section.svg(copies) for section in sections if isinstance(section, Chart)}
    template = templates.get_template("page.html")
    files.write_text(path, template.render(page=page, sections=sections, pictures=pictures, most=_MOST_ROWS))


def figures_folder(report: Path) -> Path:
    return report.with_name(f"{report.stem}-figures")


def scenario_text(run_folder: Path) -> str:
    whole = (run_folder / "scenario.toml").read_text(encoding="utf-8")
    return whole if len(whole) <= _MOST_LETTERS else f"{whole[:_MOST_LETTERS]}\n… scenario.toml holds the rest"
