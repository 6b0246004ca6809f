"""A run on a Dask worker. Each of its threads drives a worker process like those of a local study.

So a user's code never enters Dask's own process, where it would outlive the study, and its crash costs one run.
"""

import json
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from distributed import get_worker

from sidelink.study import identity, parcel, pool
from sidelink.study.orders import Order
from sidelink_shared.errors import RunError

FOLDER, OUTCOME = "run", "outcome.json"  # in the archive that goes back

_IDLE_S = 10.0


class _Inputs:
    """A study's files on this machine. They are deleted once no process here has a use for them."""

    def __init__(self, archive: bytes, scratch: str | Path) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="sidelink-", dir=scratch))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        parcel.unpack(archive, self.root)


_lock = threading.Lock()
_unpacked = weakref.WeakValueDictionary[bytes, _Inputs]()
_idle: dict[pool.Worker, tuple[_Inputs, threading.Timer]] = {}


def run(order: bytes, archive: bytes, archive_key: bytes, runtime_code: str) -> bytes:
    """The run's folder and its outcome, as a zip archive."""
    scratch = get_worker().local_directory  # if the worker is killed, the next one to start here clears it
    if runtime_code != identity.runtime_code():
        raise RunError("a worker has another version of Sidelink than this machine; install the same on both")
    with _lock:
        inputs = _unpacked.get(archive_key) or _unpacked.setdefault(archive_key, _Inputs(archive, scratch))
        worker = next((each for each, (theirs, _) in _idle.items() if theirs is inputs and each.alive), None)
        if worker:
            _idle.pop(worker)[1].cancel()
    worker = worker or pool.Worker()
    try:
        return _run(worker, Order.model_validate_json(order), inputs.root)
    finally:
        with _lock:
            _idle[worker] = inputs, (timer := threading.Timer(_IDLE_S, _retire, [worker]))
        timer.daemon = True
        timer.start()


def _run(worker: pool.Worker, order: Order, root: Path) -> bytes:
    """What comes back names each file by its place on the study's machine."""
    with tempfile.TemporaryDirectory(dir=root, prefix=".run.") as name:
        place = Path(name)
        worker.send(Order(scenario=parcel.under(root, order.scenario), folder=place / FOLDER, python_path=[]))
        while (outcome := worker.outcome()) is None:
            pool.wait([worker], pool.LOOK_AGAIN_S)
        (place / OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")
        for path in (place / OUTCOME, place / FOLDER / "scenario.toml", place / FOLDER / "summary.json"):
            if path.exists():
                text = path.read_bytes().replace(bytes(place / FOLDER), json.dumps(str(order.folder))[1:-1].encode())
                path.write_bytes(text.replace(bytes(root), b""))
        return parcel.pack(place.rglob("*"), place)


def _retire(worker: pool.Worker) -> None:
    with _lock:
        idle = _idle.pop(worker, None)
    if idle:
        worker.close()
