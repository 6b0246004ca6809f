"""What a run began with, kept in inputs.json so that it goes on only with the same."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sidelink_server.record import files
from sidelink_shared.config.job import BaseJob
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.offload.policies import network_hash

NAME = "inputs.json"
# Where files are, which counts by their contents, and how the run is hosted. Neither changes a result.
_MAY_CHANGE = {
    *("format", "python_path", "methods", "data.source", "data.root", "edge.network", "runtime.transport"),
    *("runtime.processes", "runtime.min_devices", "runtime.heartbeat_timeout_s", "runtime.restart_after_s"),
}
_IN_SUMMARY = {"runtime.clock": "clock", "runtime.speed": "speed", "training.rounds": "rounds"}


class Origin(BaseModel):
    settings: dict[str, Any]
    files: dict[str, str]  # the SHA-256 of traces, availability tables and own code, by name


def hashes(job: BaseJob) -> dict[str, str | None]:
    return {"data": job.data_hash, "network": network_hash(job.scenario)}


def fleet_digest(scenario: Scenario) -> str:
    """Defaults are left out, so that a key that a later version adds does not change it."""
    groups = [group.model_dump(exclude_defaults=True) for group in scenario.devices]
    return hashlib.sha256(_json(groups).encode()).hexdigest()


def write(folder: Path, job: BaseJob, digests: Mapping[str, str], durable: bool = False) -> None:
    files.write_json(folder / NAME, {"settings": _settings(job.scenario), "files": dict(digests)}, durable)


def check(folder: Path, summary: Mapping[str, Any], job: BaseJob, digests: Mapping[str, str]) -> None:
    """Raise InputError unless the run began with this job and these files. Format 1 recorded less, and from here on
    is held to all of it."""
    settings, first = _settings(job.scenario), _read(folder, summary)
    for key, value in first.settings.items():
        if settings.get(key, value) != value:
            change = "have changed" if key == "devices" else f"was {value!r} and is now {settings[key]!r}"
            raise InputError(f"{folder / 'scenario.toml'}: {key} {change}; a run goes on only as it began")
    changed = [f"the {name}" for name, digest in hashes(job).items() if digest != summary["hashes"].get(name)]
    changed += [name for name, digest in first.files.items() if digest != digests.get(name)]
    if changed:
        raise InputError(f"{folder}: {changed[0]} has changed since this run began, so it cannot go on")
    if not (folder / NAME).exists():
        write(folder, job, digests, durable=True)


def _read(folder: Path, summary: Mapping[str, Any]) -> Origin:
    if summary["format"] == 1 and not (folder / NAME).exists():
        return Origin(settings={key: summary[name] for key, name in _IN_SUMMARY.items()}, files={})
    try:
        return Origin.model_validate_json((folder / NAME).read_bytes())
    except OSError, ValidationError:
        raise InputError(f"{folder / NAME}: missing or damaged, so the run cannot go on; run it again") from None


def _settings(scenario: Scenario) -> dict[str, Any]:
    found = {"devices": fleet_digest(scenario)}
    for name, value in json.loads(_json(scenario.model_dump(exclude={"devices"}))).items():
        found |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    return {key: value for key, value in found.items() if key not in _MAY_CHANGE}


def _json(value: Any) -> str:
    """A file counts by its name, so that it may move."""
    return json.dumps(value, sort_keys=True, default=lambda other: getattr(other, "name", str(other)))
