"""A study's tables as files: CSV for spreadsheets, Markdown and LaTeX for papers, and tuned methods as TOML."""

import re

import tomli_w

from sidelink.report import text
from sidelink.study import tables
from sidelink.study.results import Study
from sidelink.study.tables import Grid, as_csv
from sidelink_server.record import files

_LATEX = {
    **{letter: rf"\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "±": r"$\pm$", "∞": r"$\infty$", "[": "{[}", "]": "{]}", "*": "{*}"},
}


def write_files(study: Study) -> None:
    """Those of an earlier command that this one has nothing for are removed."""
    written = {"table.csv": as_csv(study.table), "runs.csv": as_csv(study.runs)}
    written |= {"table.md": markdown(study), "table.tex": latex(study)}
    written |= {"tuning.csv": as_csv(study.tuning), "methods.toml": methods_toml(study)} if study.tuning else {}
    for name, content in written.items():
        files.write_text(study.folder / name, content)
    for name in {"tuning.csv", "methods.toml"} - written.keys():
        (study.folder / name).unlink(missing_ok=True)


def markdown(study: Study) -> str:
    parts = []
    for grid in _grids(study):
        header, *rows = (f"| {' | '.join(map(_for_markdown, row))} |" for row in (grid.header, *grid.rows))
        rule = "|---|" + "".join("---:|" if right else "---|" for right in _right_aligned(grid))
        parts += [f"**{_for_markdown(grid.title)}**", "\n".join([header, rule, *rows]), _for_markdown(grid.caption)]
    return "\n\n".join(filter(None, [*parts, *map(_for_markdown, (*study.notes, *tables.warnings(study)))])) + "\n"


def latex(study: Study) -> str:
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_one_line(line)}" for line in tables.warnings(study))]
    for grid in _grids(study):
        headings = [heading.replace(" (", "\n(") for heading in grid.header]
        header, *rows = (" & ".join(map(_stacked, row)) + r" \\" for row in (headings, *grid.rows))
        alignment = "l" + "".join("r" if right else "l" for right in _right_aligned(grid))
        lines += [
            "",
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{_for_latex(f'{grid.title}. {grid.caption}')}}}",
        ]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def methods_toml(study: Study) -> str:
    blocks = (tomli_w.dumps({"methods": {"name": each.name, "set": each.set}}) for each in study.methods)
    tables_ = (block.replace("[methods]", "[[methods]]", 1) for block in blocks)
    return "\n".join(["# The methods with their tuned settings. Put these at the end of the scenario.\n", *tables_])


def _grids(study: Study) -> list[Grid]:
    return [*tables.grids(study), *filter(None, [tables.tuned(study)])]


def _right_aligned(grid: Grid) -> list[bool]:
    return [place in grid.numbers for place in range(1, len(grid.header))]


def _one_line(cell: str) -> str:
    return text.label(cell, len(cell))


def _for_markdown(cell: str) -> str:
    """Backslashes keep a label from becoming markup, a link or HTML."""
    return re.sub(r"[\\`*|<&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|(?<=!)\[", r"\\\g<0>", _one_line(cell))


def _stacked(cell: str) -> str:
    """Spreads and units go on a second line, so that the table fits a page."""
    lines = [_for_latex(line) for line in cell.split("\n")]
    return lines[0] if len(lines) == 1 else r"\begin{tabular}[t]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"


def _for_latex(cell: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in _one_line(cell))
