"""`runtime.transport = "memory"`: the server, the edge and every device in this process, with no sockets."""

import contextlib
import gc
import logging
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from sidelink.local.crew import Crew, usable_cores
from sidelink.local.spare_cores import SpareCores, spare_cores
from sidelink.setup import Setup
from sidelink_client.device import Device
from sidelink_client.host import Host
from sidelink_server.edge import EdgeService
from sidelink_server.edge_trainer import EdgeTrainer
from sidelink_server.experiment import Server, conduct
from sidelink_server.transport.links import FIRST_NODE_ID, MemoryLinks
from sidelink_shared.system import clock
from sidelink_shared.transport.network import MemoryNetwork
from sidelink_shared.transport.orders import Order, Train

_TELL_EVERY_S = 0.1
_GC_ALLOCATIONS = 100_000  # a round makes thousands of objects and no cycles, so looking for cycles can wait


def run_in_memory(setup: Setup, crew: Crew, folder: Path, commanded_at: float, meanwhile: Callable[[], object]) -> None:
    """`meanwhile` is called between rounds, several times a second."""
    job, learner, network, told_at = setup.job, setup.learner, MemoryNetwork(), 0.0

    def after_round() -> None:
        nonlocal told_at
        if clock.now() > told_at + _TELL_EVERY_S:
            meanwhile()
            told_at = clock.now()

    address = EdgeService(job, learner, network).server.address if job.needs_edge else None
    host = Host(job, learner, [spec.name for spec in setup.devices], network, address)
    with contextlib.ExitStack() as stack:
        stack.callback(meanwhile)
        stack.callback(host.edge_calls.shutdown, cancel_futures=True)
        spare = spare_cores(crew, job, learner, sum(map(len, setup.split.shards)))
        stack.enter_context(_as_a_process_of_its_own(folder / "logs" / "server.log"))
        devices = [Device(host, *pair) for pair in zip(setup.devices, setup.split.shards, strict=True)]
        if spare:
            host.foreseen = spare.take
        links = MemoryLinks(devices, partial(_foresee, spare, devices))
        edge = EdgeTrainer(network, address) if address else None
        scorers = stack.enter_context(ThreadPoolExecutor(cores)) if (cores := usable_cores() - 1) else None
        server = Server(job, setup.devices, learner, setup.split.test, links, edge, after_round, scorers)
        conduct(server, folder, 0, commanded_at)


def _foresee(spare: SpareCores | None, devices: list[Device], orders: Sequence[tuple[int, Order]]) -> None:
    if spare and isinstance(first := orders[0][1], Train):
        alike = [
            (devices[n - FIRST_NODE_ID], o) for n, o in orders if isinstance(o, Train) and o.arrays is first.arrays
        ]
        spare.foresee([(work, order) for device, order in alike if (work := device.plain_work(order))])


@contextlib.contextmanager
def _as_a_process_of_its_own(log: Path) -> Iterator[None]:
    """One thread for arithmetic, which keeps the bits of a gRPC run, and logs in a file. All is put back afterwards."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_GC_ALLOCATIONS)
        if not gc.get_freeze_count():  # some of Flower's strategies collect garbage several times a round
            undo.callback(gc.unfreeze)
            gc.freeze()
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        handler = undo.enter_context(contextlib.closing(logging.FileHandler(log, encoding="utf-8")))
        for name, level in (("sidelink", logging.INFO), ("flwr", logging.WARNING)):
            logger = logging.getLogger(name)
            undo.callback(vars(logger).update, handlers=logger.handlers, propagate=logger.propagate)
            undo.callback(logger.setLevel, logger.level)
            logger.handlers, logger.propagate = [handler], False
            logger.setLevel(level)
        yield
