"""Meng et al. (2019), figures 4 to 6: delay, energy and their sum against the number of tasks."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sidelink.offloader import MAX_SEED, TEST_TASKS, Progress, check_range, silent
from sidelink.offloader.evaluation import built_in_policies, decide, unseen_tasks
from sidelink.offloader.tasks import UPLINK_BPS, meng_tasks
from sidelink.offloader.training import NEEDS_TORCH, has_torch, label
from sidelink.report import chart
from sidelink.report.chart import Chart
from sidelink.study.tables import as_csv
from sidelink_server.record import files
from sidelink_server.record.folder import claim
from sidelink_shared import seeds
from sidelink_shared.offload import network
from sidelink_shared.offload.task import PLACEMENTS, Floats, Placement, Task

TRAINING_TASKS, EPOCHS = 30_000, 15  # for the paper's network; the paper gives neither
TASK_COUNTS = np.linspace(0, TEST_TASKS, 11, dtype=int)
MEASURES = {"delay_s": "Delay (s)", "energy_j": "Energy (J)", "cost": "Delay + energy"}

# The paper's totals over 10,000 tasks (section 3). It states no others.
STATED = {
    "local": {"delay_s": 876.0, "cost": 1156.3},
    "random": {"cost": 792.1},
    "johnson": {"cost": 886.4},
    "papers-network": {"delay_s": 534.5, "cost": 715.7},
}

# Each method's label, colour and line, in the order shown.
METHODS = {
    "local": ("All local", chart.GREY, "-"),
    "random": ("Random", chart.ORANGE, "-"),
    "johnson": ("Johnson", chart.PINK, "-."),
    "papers-network": ("The paper's network", chart.GREEN, "-"),
    "learned": ("Our network", chart.SKY, "-"),
    "exact": ("Optimum", chart.INK, ":"),
}

Curves = dict[str, Floats]  # each of MEASURES, summed over the first tasks, at TASK_COUNTS


@dataclass(frozen=True)
class Reproduction:
    folder: str
    seed: int
    tasks: int
    network_hash: str
    ours: dict[str, dict[str, float]]  # by method: each of MEASURES over all the tasks
    paper: dict[str, dict[str, float]]
    missing: dict[str, str]  # methods that were left out, and why


def reproduce(out: Path | None = None, seed: int = 0, progress: Progress = silent) -> Reproduction:
    """Run the paper's simulation. A new folder gets the figures, their points in curves.csv, and summary.json."""
    check_range("seed", seed, 0, MAX_SEED)
    folder, model, tasks = claim(out, "meng2019"), network.load(), unseen_tasks(TEST_TASKS, seed)
    policies = built_in_policies(model)
    found = {name: placed(tasks, decide(policies[name], tasks, seed)) for name in METHODS if name in policies}
    found["johnson"] = johnson(tasks)
    if has_torch():
        found["papers-network"] = placed(tasks, papers_network(tasks, seed, progress))
    curves = {name: found[name] for name in METHODS if name in found}
    totals = {name: {measure: float(sums[-1]) for measure, sums in each.items()} for name, each in curves.items()}
    missing = {name: NEEDS_TORCH for name in METHODS if name not in found}
    result = Reproduction(str(folder), seed, TEST_TASKS, model.sha256, totals, STATED, missing)
    for measure in MEASURES:
        Chart.for_paper(measure.partition("_")[0], partial(_draw, curves, measure)).save(folder)
    files.write_text(folder / "curves.csv", _csv(curves))
    files.write_json(folder / "summary.json", asdict(result))
    return result


def placed(tasks: Task, placements: Placement) -> Curves:
    delay_s, energy_j = tasks.delay_and_energy(placements)
    return _curves(_running_sum(delay_s), _running_sum(energy_j))


def johnson(tasks: Task) -> Curves:
    """Offload whole tasks, first and last components too, and upload one while the edge computes another."""
    whole = 1 + tasks.fixed_s / tasks.local_s.sum(axis=-1)
    send_s, edge_s = whole * tasks.send_s.sum(axis=-1), whole * tasks.edge_s.sum(axis=-1)
    delay_s = np.array([makespan_s(send_s[:count], edge_s[:count]) for count in TASK_COUNTS])
    return _curves(delay_s, _running_sum(tasks.tx_power_w * send_s))


def makespan_s(send_s: Floats, edge_s: Floats) -> float:
    """Johnson's two-machine rule: tasks that upload sooner than they compute go first, by rising upload time.

    The rest follow by falling compute time. No other order ends sooner.
    """
    late = send_s >= edge_s
    order = np.lexsort((np.where(late, -edge_s, send_s), late))
    uploaded_s, work_left_s = send_s[order].cumsum(), edge_s[order][::-1].cumsum()[::-1]
    return float((uploaded_s + work_left_s).max(initial=0))


def papers_network(tasks: Task, seed: int, progress: Progress) -> Placement:
    """Train the paper's own network on Q-learning's labels, and place `tasks` in one pass each."""
    from sidelink.offloader.fitting import fit_papers

    seen = meng_tasks(TRAINING_TASKS, seeds.stream(seed, "training tasks"))
    labels = label(seen, seeds.stream(seed, "labels"), progress)
    classify = fit_papers(_sizes_bits(seen), labels, EPOCHS, seeds.stream(seed, "fit"), progress)
    return PLACEMENTS[classify(_sizes_bits(tasks))]


def _sizes_bits(tasks: Task) -> NDArray[np.float32]:
    return (tasks.send_s * UPLINK_BPS).astype(np.float32)


def _running_sum(values: Floats) -> Floats:
    return np.append(0, values.cumsum())[TASK_COUNTS]


def _curves(delay_s: Floats, energy_j: Floats) -> Curves:
    return {"delay_s": delay_s, "energy_j": energy_j, "cost": delay_s + energy_j}  # the paper's mu is 1


def _csv(curves: dict[str, Curves]) -> str:
    rows = [
        {"method": name, "tasks": int(tasks), **{measure: float(curve[n]) for measure, curve in each.items()}}
        for name, each in curves.items()
        for n, tasks in enumerate(TASK_COUNTS)
    ]
    return as_csv(rows)


def _draw(curves: dict[str, Curves], measure: str, figure: Figure) -> None:
    (axes,) = chart.panels(figure)
    for name, each in curves.items():
        title, colour, line = METHODS[name]
        axes.plot(TASK_COUNTS, each[measure], color=colour, linestyle=line, label=title)
    stated = [(totals[measure], METHODS[name][1]) for name, totals in STATED.items() if measure in totals]
    if stated:
        values, colours = zip(*stated, strict=True)
        axes.scatter([TEST_TASKS] * len(values), values, marker="D", c=colours, zorder=3, label="As the paper states")
    axes.set(xlabel="Tasks", ylabel=MEASURES[measure], xlim=(0, None), ylim=(0, None))
    axes.grid()
    axes.legend()
