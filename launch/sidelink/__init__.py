"""Federated learning on unequal devices. docs/api.md describes these names; each is imported on first use."""

import importlib
import time
from typing import TYPE_CHECKING, Any

IMPORTED_AT = time.monotonic()  # a command's start-up is timed from here

if TYPE_CHECKING:
    from sidelink.following import Watcher as Watcher
    from sidelink.planning import plan as plan
    from sidelink.report import write_report as write_report
    from sidelink.results import Run as Run
    from sidelink.results import read_run as read_run
    from sidelink.running import resume as resume
    from sidelink.running import run as run
    from sidelink.scenarios import load as load
    from sidelink.study.comparing import compare as compare
    from sidelink.study.results import Study as Study
    from sidelink.study.results import read_study as read_study
    from sidelink.study.runner import StudyWatcher as StudyWatcher
    from sidelink.study.sweeping import sweep as sweep
    from sidelink_server.planning.own_policy import D2DProblem as D2DProblem
    from sidelink_server.planning.plan import Move as Move
    from sidelink_server.planning.plan import Plan as Plan
    from sidelink_server.rounds.selection.base import Candidate as Candidate
    from sidelink_server.rounds.selection.base import SelectionRule as SelectionRule
    from sidelink_shared.config.scenario import Scenario as Scenario
    from sidelink_shared.errors import InputError as InputError
    from sidelink_shared.errors import RunError as RunError
    from sidelink_shared.learning.algorithms.base import ClientAlgorithm as ClientAlgorithm
    from sidelink_shared.learning.algorithms.base import LocalRound as LocalRound
    from sidelink_shared.learning.algorithms.base import Update as Update
    from sidelink_shared.learning.codecs.base import Codec as Codec
    from sidelink_shared.learning.models.base import Model as Model
    from sidelink_shared.offload.task import Placement as Placement
    from sidelink_shared.offload.task import Task as Task

_EXPORTS = {
    "sidelink_server.rounds.selection.base": ["Candidate", "SelectionRule"],
    "sidelink_shared.learning.algorithms.base": ["ClientAlgorithm", "LocalRound", "Update"],
    "sidelink_shared.learning.codecs.base": ["Codec"],
    "sidelink.following": ["Watcher"],
    "sidelink.planning": ["plan"],
    "sidelink.report": ["write_report"],
    "sidelink.results": ["Run", "read_run"],
    "sidelink.running": ["resume", "run"],
    "sidelink.scenarios": ["load"],
    "sidelink.study.comparing": ["compare"],
    "sidelink.study.runner": ["StudyWatcher"],
    "sidelink.study.results": ["Study", "read_study"],
    "sidelink.study.sweeping": ["sweep"],
    "sidelink_server.planning.own_policy": ["D2DProblem"],
    "sidelink_server.planning.plan": ["Move", "Plan"],
    "sidelink_shared.errors": ["InputError", "RunError"],
    "sidelink_shared.learning.models.base": ["Model"],
    "sidelink_shared.offload.task": ["Placement", "Task"],
    "sidelink_shared.config.scenario": ["Scenario"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # so that type checkers catch a misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sidelink' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
