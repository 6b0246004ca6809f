"""A study's tables in words, as the terminal, the report and the exports show them."""

import csv
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sidelink.report import text
from sidelink.results import Row
from sidelink.study.censored import Bounds, Gain
from sidelink.study.results import GAINS, Arm, Study
from sidelink.study.trial import Trial

ESTIMATE = (
    "Compute time is an estimate: the CPU time of the app's own code on this host, times each device's slowdown. "
    "Modelled time and energy rest on it."
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Column:
    title: str
    unit: str = ""
    scale: float = 1.0
    decimals: int | None = None  # by default, three significant digits

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def writer(self, like: float) -> Callable[[float], str]:
        if self.decimals is None:
            return lambda amount: text.number(amount * self.scale, like * self.scale)
        return lambda amount: f"{amount * self.scale:,.{self.decimals}f}"

    def write(self, amount: float) -> str:
        return self.writer(amount)(amount)


@dataclass(frozen=True)
class Grid:
    """Its first column holds the labels. A cell's later lines hold its spread and its caveats."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str
    words: int = 1  # how many columns come before the figures

    @property
    def numbers(self) -> range:
        return range(self.words, len(self.header))


WHOLE_RUN = {
    "rounds_done": Column("Rounds", decimals=0),
    "modelled_s": Column("Modelled time", "s"),
    "measured_s": Column("Measured time", "s"),
    "energy_j": Column("Energy", "J"),
    "bytes": Column("Traffic", "MB", 1 / text.MEGABYTE),
    "idle_share": Column("Idle", "%", 100, 1),
    "accuracy": Column("Accuracy", "%", 100, 2),
}
TO_TARGET = {
    "time_to_target_s": Column("Time", "s"),
    "energy_to_target_j": Column("Energy", "J"),
    "bytes_to_target": Column("Traffic", "MB", 1 / text.MEGABYTE),
    "wasted_to_target_j": Column("Wasted", "J"),
    "samples_sent_to_target": Column("Samples sent", decimals=0),
}
COLUMNS = WHOLE_RUN | TO_TARGET


def grids(study: Study) -> list[Grid]:
    return [grid for grid in (to_target(study), gains(study), whole_run(study)) if grid]


def to_target(study: Study) -> Grid | None:
    if study.target is None or not any(arm.medians for arm in study.arms):
        return None
    rows = []
    for arm in study.arms:
        medians = [median(arm, measure) for measure in TO_TARGET]
        rows.append([arm.label, f"{arm.reached} of {len(arm.settled)}", *medians])
    caption = (
        "Times are modelled." if _seeds(study) == 1 else f"Medians over {_seeds(study)} seeds. Times are modelled."
    )
    if any(arm.reached < len(arm.settled) for arm in study.arms):
        caption += " A run that missed ranks last, and > marks what had been spent when such runs ended."
    header = ["", "Reached", *(column.heading for column in TO_TARGET.values())]
    return Grid(f"To {target_in_words(study.target, study.hold)}", header, rows, caption)


def gains(study: Study) -> Grid | None:
    if not (found := [gain for arm in study.arms for gain in arm.gains.values()]):
        return None
    confidence = min((gain.confidence for gain in found if gain.pairs > 1), default=None)
    rows = [[arm.label, *(_gain(arm.gains.get(name)) for name in GAINS)] for arm in study.arms[1:]]
    caption = "The first row's cost to the target over this row's, so above 1 is better."
    if confidence:
        caption += f" Medians of the ratios seed by seed, with {math.floor(100 * confidence)}% confidence intervals."
        caption += " 95% takes six seeds." * (confidence < 0.95)
    if any(gain.median.exact is None for gain in found):
        caption += " A miss gives only a bound, and two misses give none."
    header = ["", *(f"{TO_TARGET[measure].title} gain" for measure in GAINS.values())]
    return Grid(f"Gain over {study.arms[0].label}", header, rows, caption)


def whole_run(study: Study) -> Grid:
    rows = []
    for arm in study.arms:
        done, seeds = len(arm.complete), len(arm.trials)
        caveat = f"\n{done} of {seeds} finished" if done < seeds else ""
        rows.append([arm.label + caveat, *(mean(arm, measure) for measure in WHOLE_RUN)])
    caption = [f"Means and standard deviations over {_seeds(study)} seeds."] * (_seeds(study) > 1)
    if any(summary.get("reached_target") for summary in study.summaries):
        caption.append("A run stops when it reaches the scenario's target.")
    if any(summary["clock"] == "virtual" for summary in study.summaries):
        caption.append("The virtual clock never waits, so measured time is only what the work cost this host.")
    return Grid("Whole runs", ["", *(column.heading for column in WHOLE_RUN.values())], rows, " ".join(caption))


def tuned(study: Study) -> Grid | None:
    if not (arms := [(arm, arm.tuning) for arm in study.arms if arm.tuning]):
        return None
    rows = []
    for arm, tuning in arms:
        chosen = [_short(key, value) + " *" * (key in tuning.at_end) for key, value in tuning.chosen.items()]
        rows.append([arm.label, ", ".join(chosen), f"{len(tuning.grid):,}"])
    first = arms[0][1]
    aim = "accuracy" if first.target is None else f"median time to {target_in_words(first.target, first.hold)}"
    caption = f"By {aim}, on {text.count(len(first.grid[0].runs), 'seed')} that the other tables don't use."
    if any(tuning.at_end for _, tuning in arms):
        caption += " * marks a value at the end of its grid: a better one may lie beyond."
    return Grid("Tuned settings", ["", "Chosen", "Settings tried"], rows, caption, words=2)


def target_in_words(target: float, hold: int) -> str:
    return f"{target * 100:g}% accuracy" + (f", held for {hold:,} rounds" if hold > 1 else "")


def warnings(study: Study) -> list[str]:
    lines = [ESTIMATE] if any(summary.get("compute_is_estimate") for summary in study.summaries) else []
    if late := sum(bool(summary["late_rounds"]) for summary in study.summaries):
        lines.append(f"The host fell behind the emulated clock in {text.count(late, 'run')}: measured time runs long.")
    trials = [trial for arm in study.arms for trial in arm.trials]
    if cut := sum(_stopped_short(trial, study) for trial in trials):
        lines.append(f"{text.count(cut, 'run')} stopped at an easier target than this one, and count as misses.")
    if hopeless := sum(trial.hopeless for trial in trials):
        lines.append(f"{text.count(hopeless, 'run')} diverged or met no deadline: misses, and left out of the means.")
    if unfinished := sum(not trial.settled for trial in trials):
        lines.append(f"{unfinished:,} of {text.count(len(trials), 'run')} did not finish; the tables omit those.")
    for arm in (arm for arm in study.arms if arm.tuning):
        if not all(trial.settled for setting in arm.grid for trial in setting.trials):
            lines.append(f"Some of the runs that tune {arm.label} did not finish, so its best setting may be another.")
        elif not any(2 * setting.reached > len(setting.trials) for setting in arm.grid):
            lines.append(f"No setting of {arm.label} reached the target on most tuning seeds; the nearest was chosen.")
    return lines


def bounded(bounds: Bounds, write: Callable[[float], str]) -> str:
    """A ratio, or as much as is known of it."""
    if bounds.exact is not None:
        return write(bounds.low)
    if bounds.low == math.inf:
        return "∞"
    if bounds.high == math.inf:
        return f"> {write(bounds.low)}" if bounds.low else "-"
    return f"{write(bounds.low)} to {write(bounds.high)}" if bounds.low else f"< {write(bounds.high)}"


def as_csv(rows: list[Row]) -> str:
    file = io.StringIO()
    lines = [list(rows[0]), *(row.values() for row in rows)]
    csv.writer(file).writerows(map(_inert, line) for line in lines)
    return file.getvalue()


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if cell is None or type(cell) in (int, float):
        return cell
    written = text.value(cell)
    return f"'{written}" if written.lstrip(" ").startswith(_FORMULA_STARTS) else written


def _seeds(study: Study) -> int:
    return max(len(arm.trials) for arm in study.arms)


def _short(key: str, value: Any) -> str:
    return f"{key.removeprefix('strategy.options.').removeprefix('training.')}={text.value(value)}"


def _stopped_short(trial: Trial, study: Study) -> bool:
    return bool(trial.summary.get("reached_target")) and trial.settled and trial.reached(study.goal) is None


def median(arm: Arm, measure: str) -> str:
    if (bounds := arm.medians.get(measure)) is None or bounds.low == math.inf:
        return "never" if bounds else "-"
    return ("> " if bounds.exact is None and bounds.low else "") + TO_TARGET[measure].write(bounds.low)


def _gain(gain: Gain | None) -> str:
    if gain is None or (middle := bounded(gain.median, text.ratio)) == "-":
        return "-"
    return middle + (f"\n[{text.ratio(gain.interval.low)}, {text.ratio(gain.interval.high)}]" if gain.pairs > 1 else "")


def mean(arm: Arm, measure: str) -> str:
    if not (spread := arm.spreads.get(measure)):
        return "-"
    write = WHOLE_RUN[measure].writer(spread.mean)
    lines = [write(spread.mean), *([] if spread.sd is None else [f"± {write(spread.sd)}"])]
    return "\n".join(lines + ([f"in {spread.seeds} of {len(arm.complete)}"] * (spread.seeds < len(arm.complete))))
