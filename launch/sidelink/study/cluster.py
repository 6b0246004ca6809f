"""Handing a study's runs to a Dask scheduler. A cluster is trusted with the code and the data."""

import contextlib
import logging
import queue
import tempfile
import time
import uuid
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker

from sidelink.study import identity, parcel, remote
from sidelink.study.orders import Order, Outcome
from sidelink.study.pool import LOOK_AGAIN_S
from sidelink.study.tasks import StudyWatcher, Task
from sidelink_shared.errors import InputError, RunError, explain

_CONNECT_S = 10
_COUNT_WORKERS_S = 5.0


@contextlib.contextmanager
def connect(address: str, watcher: StudyWatcher) -> Iterator[Cluster]:
    if ":" not in address:
        raise InputError(f"cluster: should be a Dask scheduler's address, such as tcp://10.0.0.1:8786, not {address!r}")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cluster: no Dask scheduler answers at {address}: {error}") from None
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):  # our errors say it in a line
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        undo.callback(client.close)
        yield Cluster(client, watcher)


class Cluster:
    """The scheduler keeps every task's inputs, so it can give a lost worker's runs to another."""

    def __init__(self, client: Any, watcher: StudyWatcher) -> None:
        self._client, self._watcher = client, watcher
        self._parcels: dict[frozenset[Path], Any] = {}
        self._counted_at, self._had_workers = -_COUNT_WORKERS_S, True

    def run(self, tasks: Sequence[Task]) -> Generator[list[Task]]:
        done = queue.SimpleQueue[Any]()
        pending = {}
        for task in tasks:
            pending[future := self._submit(task)] = task
            future.add_done_callback(done.put)
        while pending:
            try:
                future = done.get(timeout=LOOK_AGAIN_S)
            except queue.Empty:
                self._count_workers()
                continue
            task = pending.pop(future)
            task.ended, task.error = True, self._fetch(future, task.folder)
            future.release()
            yield [task]

    def _submit(self, task: Task) -> Any:
        scenario = parcel.portable(task.scenario)
        if (files := parcel.input_files(scenario)) not in self._parcels:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with a worker
                self._parcels[files] = self._client.submit(bytes, parcel.pack(files, Path("/")), key=_key("inputs"))
        inputs = self._parcels[files]
        order = Order(scenario=scenario, folder=task.folder, python_path=[]).model_dump_json().encode()
        return self._client.submit(
            remote.run, order, inputs, inputs.key.encode(), identity.runtime_code(), key=_key("run")
        )

    def _fetch(self, future: Any, folder: Path) -> str | None:
        """The folder appears whole or not at all."""
        try:
            archive = future.result()
        except KilledWorker:
            return "every Dask worker that took this run was lost"
        except Exception as error:
            cause = "the scheduler was lost, or cancelled the runs" if future.cancelled() else explain(error)
            raise RunError(f"cluster: {cause}\nFinished runs are kept; repeat the command to go on") from None
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".arriving.", dir=folder.parent.parent) as place:
            parcel.unpack(archive, Path(place))
            if (arrived := Path(place, remote.FOLDER)).exists():
                arrived.rename(folder)
            return Outcome.model_validate_json(Path(place, remote.OUTCOME).read_bytes()).error

    def _count_workers(self) -> None:
        if time.monotonic() - self._counted_at < _COUNT_WORKERS_S or self._client.status != "running":
            return
        with contextlib.suppress(OSError):  # a lost scheduler cancels the futures
            has_workers = bool(self._client.nthreads())
            if self._had_workers and not has_workers:
                self._watcher.waiting("the cluster has no workers")
            self._counted_at, self._had_workers = time.monotonic(), has_workers


def _key(kind: str) -> str:
    return f"sidelink_{kind}-{uuid.uuid4().hex}"
