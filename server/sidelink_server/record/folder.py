"""Claiming a run folder, and what is known of a run before it starts."""

import contextlib
import fcntl
import importlib.metadata
import itertools
import json
import os
import platform
import time
from pathlib import Path
from typing import Any

import psutil

from sidelink_server.record import files
from sidelink_server.record.totals import Totals
from sidelink_shared.config import scenario_file
from sidelink_shared.config.job import Job
from sidelink_shared.errors import InputError
from sidelink_shared.offload.policies import network_hash

FORMAT = 1
_PACKAGES = ("sidelink", "flwr", "numpy", "scipy", "cvxpy", "grpcio", "torch")
_LOCK_WAIT_S = 3.0  # the processes of a killed run end within this


def claim(out: Path | None, kind: str = "run") -> Path:
    """A new or empty folder: `out`, or by default a fresh one under runs/."""
    if out is not None:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out}: already exists, and a run never overwrites another; choose a new folder")
        out.mkdir(parents=True, exist_ok=True)
        return out
    stem = time.strftime(f"{kind}-%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return path


def begin(folder: Path, job: Job) -> None:
    """The status is `interrupted` until the run says otherwise, which stays true however the run is stopped."""
    runtime = job.scenario.runtime
    try:
        (folder / "logs").mkdir()
    except FileExistsError:
        raise InputError(f"{folder}: another run has just taken this folder") from None
    files.write_text(folder / "scenario.toml", scenario_file.dumps(job.scenario))
    facts = {"clock": runtime.clock, "speed": runtime.speed, "rounds": job.scenario.training.rounds}
    facts |= {"steady_world": job.scenario.steady}
    facts |= {"compute_is_estimate": job.scenario.app is not None} | ({"rounds": 0} if job.scenario.app else {})
    origin = {"versions": _versions(), "host": _host(), "hashes": hashes(job)}
    status = {"format": FORMAT, "status": "interrupted", "error": None}
    files.write_json(folder / "summary.json", status | facts | Totals().model_dump() | origin)


def lock(folder: Path) -> None:
    """Keep other runs out of the folder for as long as this process or any of its children lives."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _LOCK_WAIT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_LOCK_WAIT_S / 50)
    raise InputError(f"{folder}: this run is still going")


def hashes(job: Job) -> dict[str, str | None]:
    return {"data": job.data_hash, "network": network_hash(job.scenario)}


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        newer, _ = summary["format"] > FORMAT, summary["status"]
    except OSError as error:
        raise InputError(f"{folder}: not a run folder: summary.json: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: not the summary of a run") from None
    if newer:
        raise InputError(f"{path}: format {summary['format']} is newer than this Sidelink's {FORMAT}; upgrade Sidelink")
    return summary


def _versions() -> dict[str, str]:
    found = (package for name in _PACKAGES for package in importlib.metadata.distributions(name=name))
    return {"python": platform.python_version()} | {package.name: package.version for package in found}


def _host() -> dict[str, Any]:
    system = platform.uname()
    memory = psutil.virtual_memory().total
    return {
        "system": f"{system.system} {system.release}",
        "machine": system.machine,
        "cores": os.cpu_count(),
        "memory_bytes": memory,
    }
