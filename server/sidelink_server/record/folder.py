"""Claiming and locking a run folder, and its summary."""

import contextlib
import fcntl
import importlib.metadata
import itertools
import json
import os
import platform
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from sidelink_server.record import files, origin
from sidelink_server.record.origin import hashes as hashes
from sidelink_server.record.totals import Totals
from sidelink_shared.config import scenario_file
from sidelink_shared.config.job import BaseJob
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.system import host

FORMAT = 2
_PACKAGES = ("sidelink", "flwr", "numpy", "scipy", "highspy", "grpcio", "torch")
_LOCK_WAIT_S = 3.0  # the processes of a killed run end within this
_YOUNG_S = 2.0
_RESULTS = ("[a-z]*.csv", "[a-z]*.json", "[a-z]*.npz", "scenario.toml", "holdings", "holdings/*.npz")
_TOTALS_IN_EVERY_FORMAT = (
    "rounds_done accuracy loss modelled_s measured_s wall_s planned_s baseline_s startup_s plan_s scoring_s overhead_s "
    "energy_j bytes busy_device_s idle_device_s samples_moved components_offloaded late_rounds late_s "
    "event_counts events"
)


class _Summary(Totals):
    """The keys that readers rely on."""

    format: int
    status: Literal["complete", "failed", "interrupted"]
    error: str | None
    clock: str
    speed: float
    rounds: int
    steady_world: bool
    versions: dict[str, str]
    host: dict[str, Any]
    hashes: dict[str, str | None]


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


def begin(
    folder: Path, job: BaseJob, digests: Mapping[str, str] | None = None, written: Scenario | None = None
) -> None:
    """The status is `interrupted` until the run says otherwise, which stays true however the run is stopped.

    `digests` are those of the user's other files, which must not change before the run is complete. `written` is the
    scenario before its fleet was drawn, by which runs that differ only in their seed can be told.
    """
    runtime = job.scenario.runtime
    try:
        (folder / "logs").mkdir()
    except FileExistsError:
        raise InputError(f"{folder}: another run has just taken this folder") from None
    files.write_text(folder / "scenario.toml", scenario_file.dumps(job.scenario))
    origin.write(folder, job, digests or {})
    facts = {"clock": runtime.clock, "speed": runtime.speed, "rounds": job.scenario.training.rounds}
    facts |= {"steady_world": job.scenario.steady}
    facts |= {"compute_is_estimate": job.scenario.app is not None} | ({"rounds": 0} if job.scenario.app else {})
    source: dict[str, Any] = {"versions": _versions(), "host": _host(), "hashes": hashes(job)}
    if written:
        source["fleet_as_written"] = origin.fleet_digest(written)
    status = {"format": FORMAT, "status": "interrupted", "error": None}
    files.write_json(folder / "summary.json", status | facts | Totals().model_dump() | source)


def lock(folder: Path) -> int:
    """Keep other runs out of the folder until every copy of the returned descriptor is closed."""
    descriptor, deadline = _open(folder), time.monotonic() + _LOCK_WAIT_S
    while not _try_lock(descriptor, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            os.close(descriptor)
            raise InputError(f"{folder}: this run is still going: its status is running")
        time.sleep(_LOCK_WAIT_S / 50)
    return descriptor


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[int]:
    descriptor = lock(folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def current_summary(folder: Path) -> dict[str, Any]:
    """The summary, with the status `running` while a run holds the folder. No file could say so truly after a kill."""
    descriptor = _open(folder)
    try:
        idle = _try_lock(descriptor, fcntl.LOCK_SH)
        summary = read_summary(folder)
    finally:
        os.close(descriptor)
    return summary if idle or summary["status"] == "complete" else summary | {"status": "running", "error": None}


def read_summary(folder: Path) -> dict[str, Any]:
    """As it is on the disk."""
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        if summary["format"] > FORMAT:
            raise InputError(f"{path}: format {summary['format']} is newer than this Sidelink's {FORMAT}; upgrade it")
        required = [name for name, field in _Summary.model_fields.items() if field.is_required()]
        if missing := [key for key in (*required, *_TOTALS_IN_EVERY_FORMAT.split()) if key not in summary]:
            raise InputError(f"{path}: damaged: it lacks {', '.join(missing[:3])}{' and more' * (len(missing) > 3)}")
        _Summary.model_validate(summary, strict=True)
    except OSError as error:
        raise InputError(f"{folder}: not a run folder: summary.json: {error.strerror}") from None
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{path}: damaged: {detail['loc'][0]} {detail['msg'].removeprefix('Input ')}") from None
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path}: not the summary of a run") from None
    return summary


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """A run says `complete` only once its results are on the disk."""
    if summary["status"] == "complete":
        flush(folder)
    files.write_json(folder / "summary.json", {**summary, "format": FORMAT}, worth_flushing(folder))


def worth_flushing(folder: Path) -> bool:
    """In its first seconds, a run has less to lose in a power cut than it would spend waiting for the disk."""
    with contextlib.suppress(FileNotFoundError):
        return abs(time.time() - (folder / origin.NAME).stat().st_mtime) > _YOUNG_S
    return True


def flush(folder: Path) -> None:
    found = [path for pattern in _RESULTS for path in folder.glob(pattern)]
    files.flush([folder, *found])


def _open(folder: Path) -> int:
    try:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{folder}: not a run folder: {error.strerror}") from None


def _try_lock(descriptor: int, kind: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


def _versions() -> dict[str, str]:
    found = (package for name in _PACKAGES for package in importlib.metadata.distributions(name=name))
    return {"python": platform.python_version()} | {package.name: package.version for package in found}


def _host() -> dict[str, Any]:
    system = platform.uname()
    return {
        "system": f"{system.system} {system.release}",
        "machine": system.machine,
        "cores": host.cores(),
        "memory_bytes": host.total_bytes(),
    }
