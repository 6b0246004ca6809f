"""What makes two runs the same, so that a study makes each run once and skips only what is really done."""

import functools
import hashlib
from importlib import resources
from pathlib import Path
from typing import Any

from sidelink import inputs
from sidelink.app_setup import set_up_app
from sidelink.setup import Setup, set_up
from sidelink_shared.config.fields import Section
from sidelink_shared.config.scenario import D2D, Edge, Scenario
from sidelink_shared.offload.policies import network_hash

_DIGITS = 12
_RUNTIME_PACKAGES = ("sidelink_shared", "sidelink_server", "sidelink_client", "sidelink.local")


class Checker:
    """Loads what scenarios name, which raises InputError for a fault in it.

    Most cells of a study differ only in numbers that validation has already checked. So a scenario is set up only if
    one of its parts (data, fleet, model, strategy or a policy) is new.
    """

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._digests: dict[str, str] = {}
        self.data_bytes = 0  # the most that a run holds

    def check(self, scenario: Scenario) -> str:
        """A digest of the files and the code that its runs read."""
        data = repr((scenario.data, scenario.devices, scenario.world.changes, scenario.app, scenario.runtime.clock))
        files = repr((data, scenario.python_path, scenario.own_modules))
        named = (scenario.d2d.policy, scenario.edge.policy, scenario.edge.network, scenario.selection.policy)
        named_too = (scenario.training.algorithm, scenario.compression.method, scenario.strategy)
        parts = {data + repr(scenario.model), files, *map(repr, enumerate((*named, *named_too)))}
        if not parts <= self._seen:
            setup = set_up_app(scenario) if scenario.app else set_up(scenario)
            self._seen |= parts
            self._digests[files] = _hash(setup.job.data_hash, inputs.digests(scenario, setup.devices))
            held = (*setup.split.shards, setup.split.test) if isinstance(setup, Setup) else ()
            self.data_bytes = max(self.data_bytes, sum(part.nbytes for part in held))
        return _hash(self._digests[files], network_hash(scenario), runtime_code())


def digest(scenario: Scenario, *more: object) -> str:
    return _hash(scenario.model_dump_json(), more)


def effective(scenario: Scenario) -> Scenario:
    """The same experiment, with each key that has no effect on it at its default."""
    data, model, compression, runtime = scenario.data, scenario.model, scenario.compression, scenario.runtime
    own_codec = ":" in compression.method
    changes: dict[str, Any] = {
        "data": _reset(
            data, labels_per_device=data.partition != "labels", dirichlet_alpha=data.partition != "dirichlet"
        ),
        "model": _reset(model, hidden=model.kind in ("ssvm", "softmax")),
        "training": _reset(scenario.training, target_rounds=not scenario.training.target_accuracy),
        "compression": _reset(
            compression,
            bits=not own_codec and compression.method != "quantise",
            share=not own_codec and compression.method != "top-k",
        ),
        "edge": _reset(scenario.edge, network=scenario.edge.policy != "learned"),
        "world": _reset(scenario.world, coherence_s=scenario.world.fading == "none"),
        "runtime": _reset(runtime, speed=runtime.clock != "emulated"),
        "python_path": scenario.python_path if scenario.own_modules else (),
        "methods": (),
    }
    if scenario.edge.policy == "off" and not scenario.training.centralised:
        changes["edge"] = Edge(policy="off")
    if scenario.d2d.policy == "off":
        changes["d2d"] = D2D(policy="off")
        if ":" not in scenario.selection.policy:  # which sees each device's whole profile
            changes["devices"] = tuple(_reset(group, d2d_bps=True) for group in scenario.devices)
    return scenario.model_copy(update=changes)


@functools.cache
def runtime_code() -> str:
    """The source, not the version, since people who study an algorithm edit it in place."""
    folders = (Path(str(resources.files(name))) for name in _RUNTIME_PACKAGES)
    return _hash([path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))])


def _reset(section: Section, **unused: bool) -> Section:
    fields = type(section).model_fields
    return section.model_copy(update={key: fields[key].default for key in unused if unused[key]})


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGITS]
