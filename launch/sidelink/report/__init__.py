"""One offline HTML file for a run, a comparison or a sweep. docs/studies.md describes what it shows."""

from collections.abc import Sequence
from pathlib import Path

from sidelink_server.record.folder import claim
from sidelink_shared.errors import InputError
lazy from sidelink.report import page, run_page, study_page  # matplotlib is slow to import
lazy from sidelink.results import read_run
lazy from sidelink.study import manifest, pooling, results

NAME = "report.html"


def write_report(
    folders: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    target: float | None = None,
    hold: int | None = None,
    figures: bool = False,
) -> Path:
    """Report on a run, a comparison or a sweep, or on several side by side, and return the file.

    `out` is a folder or an .html file; by default one folder's report goes into that folder. `target` is the accuracy
    that runs side by side are timed to, and it must hold for `hold` scored rounds in a row. With `figures`, PNG and PDF
    copies go into a folder beside the file.
    """
    paths = [Path(folders)] if isinstance(folders, str | Path) else list(dict.fromkeys(map(Path, folders)))
    if not paths:
        raise InputError("name at least one run, comparison or sweep folder")
    results.check_target(target, hold)
    if len(paths) > 1:
        content = study_page.build(pooling.side_by_side(paths, target, hold))
    elif manifest.is_study(paths[0]):
        content = study_page.build(results.read_study(paths[0], target, hold))
    elif target is None and hold is None:
        content = run_page.build(read_run(paths[0]))
    else:
        raise InputError(
            f"{'target' if target else 'hold'}: applies to a comparison, a sweep or several runs, not to one"
        )
    place = Path(out) if out is not None else paths[0] if len(paths) == 1 else claim(None, "report")
    path = place if place.suffix.lower() in (".html", ".htm") and not place.is_dir() else place / NAME
    page.write(content, path, figures)
    return path
