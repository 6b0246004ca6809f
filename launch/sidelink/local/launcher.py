"""Handing a job to the supervisor, and following it through its run folder."""

import contextlib
import json
import secrets
import select
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sidelink.app_setup import ProjectSetup
from sidelink.local import capacity, parcel
from sidelink.local.freeze import FreezeWatch
from sidelink.local.launch_spec import Failure, LaunchSpec
from sidelink.local.process import Supervisor
from sidelink.setup import Setup
from sidelink_server.record.folder import read_summary
from sidelink_shared.config.job import Job, ProjectJob
from sidelink_shared.errors import InputError, RunError

_LOOK_AGAIN_S = 0.1


@dataclass(frozen=True)
class Packed:
    """A job, and where its samples lie in the parcel."""

    job: Job | ProjectJob
    file: BinaryIO
    test: parcel.Stored
    shards: list[parcel.Stored]


@contextlib.contextmanager
def pack(setup: Setup | ProjectSetup) -> Iterator[Packed]:
    capacity.check_files(setup.job.scenario)
    with parcel.new() as file:
        packed = _with_samples(file, setup) if isinstance(setup, Setup) else Packed(setup.job, file, {}, [])
        del setup
        yield packed


def _with_samples(file: BinaryIO, setup: Setup) -> Packed:
    with parcel.plain_errors():
        test, *shards = (parcel.put(file, samples) for samples in (setup.split.test, *setup.split.shards))
        file.flush()
    return Packed(setup.job, file, test, shards)


def launch(
    supervisor: Supervisor,
    packed: Packed,
    folder: Path,
    lock: int,
    commanded_at: float,
    meanwhile: Callable[[], object],
) -> None:
    """Return when the run is complete, and raise if it failed. Every process of it shares the folder's `lock`."""
    process = supervisor.process
    assert process.stdout
    reports = select.poll()
    reports.register(process.stdout)
    watch, cause = FreezeWatch(process.pid, packed.job.scenario.runtime.heartbeat_timeout_s), None
    try:
        _hand_over(supervisor.channel, packed, folder, lock, commanded_at)
        while not cause and not reports.poll(1000 * _LOOK_AGAIN_S) and process.poll() is None:
            meanwhile()
            cause = watch.verdict("supervisor") if watch.frozen() else None
    finally:
        supervisor.stop()
    meanwhile()
    if read_summary(folder)["status"] == "complete":
        return
    line = "" if cause else process.stdout.readline()
    failure = (
        Failure.model_validate_json(line) if line else Failure(message=cause or "the run's processes were stopped")
    )
    raise (InputError if failure.bad_input else RunError)(f"{failure.message}\nThe run's folder is {folder}")


def _hand_over(channel: socket.socket, packed: Packed, folder: Path, lock: int, commanded_at: float) -> None:
    """The spec goes in the parcel too, so that the message is short and sending it never waits."""
    spec = LaunchSpec(
        job=packed.job,
        test=packed.test,
        shards=packed.shards,
        folder=folder.absolute(),
        secret=secrets.token_hex(32),
        processes=capacity.client_processes(packed.job.scenario),
        commanded_at=commanded_at,
        python_path=[str(Path(entry).absolute()) for entry in sys.path],
    )
    with parcel.plain_errors():
        place = parcel.put_array(packed.file, np.frombuffer(spec.model_dump_json().encode(), np.uint8))
        packed.file.flush()
    with contextlib.suppress(ConnectionError):
        socket.send_fds(channel, [json.dumps(place).encode()], [packed.file.fileno(), lock])
