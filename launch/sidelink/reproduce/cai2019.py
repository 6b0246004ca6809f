"""Cai et al. (2019), figures 5 to 7: loss and accuracy against time, and accuracy against total time."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sidelink import planning
from sidelink.report import chart, curves
from sidelink.report.chart import Chart
from sidelink.scenarios import BUILT_IN
from sidelink.study.results import Arm
from sidelink.study.runner import StudyWatcher
from sidelink.study.sweeping import sweep
from sidelink.study.tables import as_csv
from sidelink_server.record import files
from sidelink_shared.config.scenario import ClockName

ROUNDS = (10, 20, 30, 40, 50)
STATED_ROUNDS = 40
STATED_ACCURACY = {"off": 0.85, "balance": 0.86}  # "about", in section 4.2, which states no other result
METHODS = {"off": ("No offloading", chart.GREY), "balance": ("D2D offloading", chart.BLUE)}

_SCENARIO = BUILT_IN["cai2019"]
_REAL_COSTS = dict.fromkeys(("model.flops_per_sample", "model.bits", "data.bits_per_sample"))  # unset, so counted

Arms = dict[tuple[str, int], Arm]  # by D2D policy and rounds


@dataclass(frozen=True)
class Point:
    """Means over the seeds."""

    policy: str
    rounds: int
    modelled_s: float
    measured_s: float
    accuracy: float
    accuracy_sd: float | None
    paper_accuracy: float | None


@dataclass(frozen=True)
class Reproduction:
    folder: str
    seeds: int
    clock: str
    points: list[Point]
    gain: dict[int, float]  # by rounds: the modelled time without D2D over that with it
    planned_gain_with_real_costs: float  # at STATED_ROUNDS, with the FLOPs and bits that the SVM really takes


def reproduce(
    out: Path | None = None,
    seeds: int = 1,
    clock: ClockName | None = None,
    speed: float | None = None,
    watcher: StudyWatcher | None = None,
) -> Reproduction:
    """Run the paper's experiment as a sweep, whose folder also gets the figures, curves.csv and summary.json."""
    grid: dict[str, list[object]] = {"d2d.policy": list(METHODS), "training.rounds": list(ROUNDS)}
    folder = out or Path("runs", "cai2019")
    study = sweep(_SCENARIO, grid, seeds=seeds, clock=clock, speed=speed, out=folder, report=False, watcher=watcher)
    study.raise_if_unfinished()
    arms = {(arm.settings["d2d.policy"], arm.settings["training.rounds"]): arm for arm in study.arms}
    points = {cell: _point(*cell, arm) for cell, arm in arms.items()}
    gain = {rounds: points["off", rounds].modelled_s / points["balance", rounds].modelled_s for rounds in ROUNDS}
    real = planning.plan(_SCENARIO, overrides=_REAL_COSTS)
    real_gain = real.baseline_s / real.modelled_s
    result = Reproduction(str(folder), seeds, study.clocks[0], list(points.values()), gain, real_gain)
    for name, draw in (("loss", _draw_loss), ("accuracy", _draw_accuracy), ("rounds", _draw_rounds)):
        Chart.for_paper(name, partial(draw, arms)).save(folder)
    files.write_text(folder / "curves.csv", _curves_csv(arms))
    files.write_json(folder / "summary.json", asdict(result))
    return result


def _point(policy: str, rounds: int, arm: Arm) -> Point:
    modelled, measured, accuracy = (arm.spreads[measure] for measure in ("modelled_s", "measured_s", "accuracy"))
    stated = STATED_ACCURACY[policy] if rounds == STATED_ROUNDS else None
    return Point(policy, rounds, modelled.mean, measured.mean, accuracy.mean, accuracy.sd, stated)


def _curves_csv(arms: Arms) -> str:
    rows = []
    for policy in METHODS:
        arm = arms[policy, STATED_ROUNDS]
        for trial, history in zip(arm.complete, arm.histories, strict=True):
            columns = zip(history.ended_s, history.accuracy, history.train_loss, strict=True)
            rows += [
                {"policy": policy, "seed": trial.seed, "round": round_, "modelled_s": float(at_s)}
                | {"accuracy": float(accuracy), "train_loss": float(loss) if round_ < STATED_ROUNDS else None}
                for round_, (at_s, accuracy, loss) in enumerate(columns)
            ]
    return as_csv(rows)


def _draw_over_time(arms: Arms, figure: Figure, measure: str, title: str) -> Axes:
    (axes,) = chart.panels(figure)
    for policy, (label, colour) in METHODS.items():
        curves.over_seeds(axes, arms[policy, STATED_ROUNDS].histories, measure, colour, label)
    curves.against_time(axes, f"{title} over {STATED_ROUNDS} rounds")
    return axes


def _draw_loss(arms: Arms, figure: Figure) -> None:
    _draw_over_time(arms, figure, "train_loss", "Training loss").legend(loc="upper right")


def _draw_accuracy(arms: Arms, figure: Figure) -> None:
    _finish_accuracy(_draw_over_time(arms, figure, "accuracy", "Test accuracy"), arms)


def _draw_rounds(arms: Arms, figure: Figure) -> None:
    (axes,) = chart.panels(figure)
    for policy, (label, colour) in METHODS.items():
        spreads = [arms[policy, rounds].spreads for rounds in ROUNDS]
        at_s, accuracy = [each["modelled_s"].mean for each in spreads], [each["accuracy"] for each in spreads]
        axes.plot(at_s, [each.mean for each in accuracy], color=colour, marker="o", label=label)
        axes.vlines(at_s, [each.low for each in accuracy], [each.high for each in accuracy], colour, linewidth=1)
        for rounds, x, each in zip(ROUNDS, at_s, accuracy, strict=True):
            axes.annotate(str(rounds), (x, each.mean), (5, -12), textcoords="offset points", color=colour)
    curves.against_time(axes, f"Final accuracy after {ROUNDS[0]} to {ROUNDS[-1]} rounds, each planned afresh")
    axes.set_ymargin(0.12)
    _finish_accuracy(axes, arms)


def _finish_accuracy(axes: Axes, arms: Arms) -> None:
    """The paper states accuracies but no times, so its marks stand at our times."""
    at_s = [arms[policy, STATED_ROUNDS].spreads["modelled_s"].mean for policy in METHODS]
    colours = [colour for _, colour in METHODS.values()]
    label = f"As the paper states, after {STATED_ROUNDS} rounds"
    axes.scatter(at_s, list(STATED_ACCURACY.values()), marker="D", c="white", edgecolors=colours, zorder=3, label=label)
    curves.per_cent(axes)
    axes.legend(loc="lower right")
