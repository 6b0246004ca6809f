"""The report of a comparison, a sweep, or runs side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sidelink.report import paper_charts, study_charts, text, timeline
from sidelink.report.activity import Activity, read_activity
from sidelink.report.chart import Chart
from sidelink.report.page import Page, Table, scenario_text
from sidelink.results import Run
from sidelink.study import tables
from sidelink.study.pooling import read_settings
from sidelink.study.results import Arm, Study
from sidelink.study.trial import idle_share
from sidelink_shared.errors import InputError

_MOST_TIMELINES = 6
_MOST_DIFFERENCES = 30


def build(study: Study) -> Page:
    seeds = max(len(arm.trials) for arm in study.arms)
    finished = [arm for arm in study.arms if arm.complete]
    first = next((trial.folder for arm in finished for trial in arm.complete), None)
    try:
        timelines, damage = _timelines(finished), []
    except InputError as error:
        timelines, damage = [], [f"The timelines are left out. {error}"]
    return Page(
        kind="report" if study.kind == "runs" else study.kind,
        title=study.name,
        facts=[text.count(len(study.runs), "run"), *([text.count(seeds, "seed")] * (seeds > 1)), *study.clocks],
        warnings=[*tables.warnings(study), *damage],
        notes=study.notes,
        sections=[
            *map(_table, filter(None, [*tables.grids(study), tables.tuned(study)])),
            _unfinished(study),
            _differences(finished) if study.kind == "runs" else None,
            *study_charts.charts(study),
            *timelines,
            _events(study),
            _settings_tried(study),
            _runs(study),
        ],
        listings={"Scenario of the first run": scenario_text(first)} if first else {},
        paper_figures=paper_charts.charts(study),
    )


def _table(grid: tables.Grid) -> Table:
    return Table(grid.title, grid.header, grid.rows, grid.caption, grid.numbers)


def _timelines(arms: Sequence[Arm]) -> list[Chart]:
    """The first row above the last, and then those between if they are few. Each shows its first seed."""
    chosen = arms if len(arms) <= _MOST_TIMELINES else [arms[0], arms[-1]]
    panels = [panel for arm in chosen if (panel := _panel(arm))]
    if not panels:
        return []
    end_s = max(activity.end_s for _, activity in panels)
    charts = [timeline.timeline(dict([panels[0], panels[-1]]), "timeline", end_s)]
    if between := dict(panels[1:-1]):
        others = timeline.timeline(between, "timeline-others", end_s)
        charts.append(replace(others, title="The other timelines", caption="On the same time axis."))
    return charts


def _panel(arm: Arm) -> tuple[str, Activity] | None:
    trial = arm.complete[0]
    if not (activity := trial.history and read_activity(Run(trial.folder, trial.summary), trial.history)):
        return None
    idle = text.percent(idle_share(trial.summary) or 0)
    seed = f" (seed {trial.seed})" if len(arm.trials) > 1 else ""
    return f"{text.label(arm.label, 70)}{seed}: {text.number(activity.end_s)} s, {idle} idle", activity


def _unfinished(study: Study) -> Table | None:
    rows = [[row["label"], str(row["seed"]), row["status"], row["error"] or ""] for row in study.unfinished]
    return Table("Runs that did not finish", ["", "Seed", "Status", "Cause"], rows) if rows else None


def _differences(arms: Sequence[Arm]) -> Table | None:
    settings = [read_settings(arm.complete[0].folder) for arm in arms]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
    rows = [[key, *(text.label(text.value(each.get(key))) for each in settings)] for key in differing]
    caption = f"The first {_MOST_DIFFERENCES} of {len(rows):,} keys." if len(rows) > _MOST_DIFFERENCES else ""
    header = ["Key", *(arm.label for arm in arms)]
    return Table("How the scenarios differ", header, rows[:_MOST_DIFFERENCES], caption) if rows else None


def _events(study: Study) -> Table | None:
    rows = [
        [arm.label, str(trial.seed), text.tally(trial.summary["event_counts"])]
        for arm in study.arms
        for trial in arm.trials
        if trial.summary.get("event_counts")
    ]
    return Table("Events", ["", "Seed", "Events"], rows, "Each run's events.csv has the details.") if rows else None


def _settings_tried(study: Study) -> Table | None:
    rows = [
        [
            arm.label,
            text.settings(setting.settings) + "\nchosen" * (setting.settings == arm.tuning.chosen),
            f"{setting.reached} of {len(setting.trials)}",
            tables.median(setting, "time_to_target_s"),
            tables.mean(setting, "accuracy"),
        ]
        for arm in study.arms
        if arm.tuning
        for setting in arm.grid
    ]
    header = ["", "Setting", "Reached", "Median time (s)", "Accuracy (%)"]
    return Table("Every setting tried", header, rows, "On the tuning seeds.", range(2, 5), True) if rows else None


def _runs(study: Study) -> Table:
    columns = {"time_to_target_s": tables.Column("To target", "s"), **tables.WHOLE_RUN}
    rows = []
    for row in study.runs:
        cells = ["-" if row[measure] is None else column.write(row[measure]) for measure, column in columns.items()]
        rows.append([f"{row['label']}\n{Path(row['folder']).name}", str(row["seed"]), *cells])
    header = ["", "Seed", *(column.heading for column in columns.values())]
    return Table("Every run", header, rows, "", range(1, len(header)), folded=True)
