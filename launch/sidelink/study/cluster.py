"""Handing a study's runs to a Dask scheduler. A cluster is trusted with the code and the data."""

import contextlib
import queue
import tempfile
import time
import uuid
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from sidelink.study import identity, parcel, remote
from sidelink.study.orders import Outcome
from sidelink.study.pool import LOOK_AGAIN_S
from sidelink.study.tasks import StudyWatcher, Task
from sidelink_shared.errors import InputError, RunError, explain

_CONNECT_S = 10
_COUNT_WORKERS_S = 5.0


@contextlib.contextmanager
def connect(address: str, watcher: StudyWatcher) -> Iterator["Cluster"]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("cluster: needs Dask; install it with: pip install 'sidelink[cluster]'") from None
    if ":" not in address:
        raise InputError(f"cluster: should be a Dask scheduler's address, such as tcp://10.0.0.1:8786, not {address!r}")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cluster: no Dask scheduler answers at {address}: {error}") from None
    with contextlib.closing(client):
        yield Cluster(client, watcher)


class Cluster:
    """The scheduler keeps every task's inputs, so it can give a lost worker's runs to another."""

    def __init__(self, client: Any, watcher: StudyWatcher) -> None:
        self._client, self._watcher = client, watcher
        self._parcels: dict[frozenset[Path], Any] = {}
        self._counted_at, self._had_workers = -_COUNT_WORKERS_S, True

    def run(self, tasks: Sequence[Task]) -> Generator[list[Task], None, None]:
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
        order = scenario.model_dump_json().encode()
        return self._client.submit(
            remote.run, order, inputs, inputs.key.encode(), identity.runtime_code(), key=_key("run")
        )

    def _fetch(self, future: Any, folder: Path) -> str | None:
        """The folder appears whole or not at all."""
        from distributed import KilledWorker

        try:
            archive = future.result()
        except KilledWorker:
            return "every Dask worker that took this run was lost"
        except Exception as error:
            raise RunError(f"cluster: {explain(error)}\nFinished runs are kept; repeat the command to go on") from None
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
