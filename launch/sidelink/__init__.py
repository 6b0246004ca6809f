"""Federated learning on unequal devices. docs/api.md describes these names; each is imported on first use."""

import time

lazy from sidelink.following import Watcher
lazy from sidelink.planning import plan
lazy from sidelink.report import write_report
lazy from sidelink.results import Run, read_run
lazy from sidelink.running import resume, run
lazy from sidelink.scenarios import load
lazy from sidelink.study.comparing import compare
lazy from sidelink.study.results import Study, read_study
lazy from sidelink.study.runner import StudyWatcher
lazy from sidelink.study.sweeping import sweep
lazy from sidelink_server.planning.own_policy import D2DProblem
lazy from sidelink_server.planning.plan import Move, Plan
lazy from sidelink_server.rounds.selection.base import Candidate, SelectionRule
lazy from sidelink_shared.config.scenario import Scenario
lazy from sidelink_shared.errors import InputError, RunError
lazy from sidelink_shared.learning.algorithms.base import ClientAlgorithm, LocalRound, Update
lazy from sidelink_shared.learning.codecs.base import Codec
lazy from sidelink_shared.learning.models.base import Model
lazy from sidelink_shared.offload.task import Placement, Task

__all__ = [
    "Candidate",
    "ClientAlgorithm",
    "Codec",
    "D2DProblem",
    "InputError",
    "LocalRound",
    "Model",
    "Move",
    "Placement",
    "Plan",
    "Run",
    "RunError",
    "Scenario",
    "SelectionRule",
    "Study",
    "StudyWatcher",
    "Task",
    "Update",
    "Watcher",
    "compare",
    "load",
    "plan",
    "read_run",
    "read_study",
    "resume",
    "run",
    "sweep",
    "write_report",
]

IMPORTED_AT = time.monotonic()  # a command's start-up is timed from here
