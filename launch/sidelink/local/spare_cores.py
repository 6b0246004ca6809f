"""Spare cores for a run in memory. Worker processes take a cohort's plain SGD steps while this one does the rest.

A worker runs the device's own descent on the device's own samples, so it changes no bit of the result, and a run never
depends on one: what a worker has not delivered in time is computed here. Workers go through a cohort from its front,
and whenever this process would have to wait for them, it takes a device from the back.
"""

import contextlib
import json
import weakref
from collections.abc import Sequence
from typing import BinaryIO

from sidelink.local import parcel
from sidelink.local.crew import Crew, Worker
from sidelink.local.descent_worker import descend
from sidelink_client.training.work import Work
from sidelink_shared.config.job import Job
from sidelink_shared.learning.descent import Descended, Learner
from sidelink_shared.transport.orders import Train

_WORTH_STEPS, _WORTH_FLOPS = 5_000, 2e10  # a run with less of both ends before a worker has started
_MOST_BYTES = 1 << 30  # of replies in shared memory, and of samples in the file
_PATIENCE_S, _FINISHING_S = 10.0, 0.002  # for a worker's next device, and for one that it need not have begun


class SpareCores:
    def __init__(self, learner: Learner, workers: list[Worker], samples: BinaryIO) -> None:
        self._learner, self._workers, self._samples = learner, workers, samples
        self._stored: weakref.WeakKeyDictionary[Work, parcel.Stored] = weakref.WeakKeyDictionary()
        self._cohort: list[tuple[Work, Train]] = []
        self._places: dict[int, int] = {}  # in the cohort, by ticket
        self._busy: list[Worker] = []
        self._taken: dict[int, Descended] = {}
        self._back = 0  # this process has taken the devices from here on

    def foresee(self, cohort: Sequence[tuple[Work, Train]]) -> None:
        """These devices are about to take a whole round of plain steps, in this order, from the same weights."""
        self._places, self._taken = {}, {}
        for worker in self._workers:
            worker.board.back[0] = 0
            worker.listen(_FINISHING_S if worker in self._busy and not worker.idle else 0)
        self._busy = [worker for worker in self._workers if worker.idle][: max(0, len(cohort) - 1)]
        if not self._busy or self._samples.tell() > _MOST_BYTES:
            return
        self._cohort = list(cohort[: len(self._busy[0].board.replies) * len(self._busy)])
        self._back = len(self._cohort)
        with contextlib.suppress(OSError):  # a full disk or a dead worker only costs speed
            tasks = [(n, work.spec.index, self._store(work)) for n, (work, _) in enumerate(self._cohort)]
            self._samples.flush()
            for number, worker in enumerate(self._busy):
                self._start(worker, cohort[0][1], tasks[number :: len(self._busy)])
            self._places = {order.ticket: n for n, (_, order) in enumerate(self._cohort)}

    def take(self, order: Train) -> Descended | None:
        """The outcome of an order that was foreseen, unless the device had better work it out itself."""
        if (place := self._places.get(order.ticket)) is None:
            return None
        slot, worker = place // len(self._busy), self._busy[place % len(self._busy)]
        while place < self._back and worker.done <= slot:
            if worker.listen(0):
                continue
            if self._back > place + len(self._busy):
                self._take_from_back()
            elif worker.idle or not worker.listen(_PATIENCE_S):
                worker.gone = not worker.idle
                return None
        return self._taken.pop(place) if place >= self._back else worker.board.reply(slot)

    def _take_from_back(self) -> None:
        self._back -= 1
        for worker in self._busy:
            worker.board.back[0] = self._back
        work, order = self._cohort[self._back]
        weights, round_ = order.arrays["weights"], order.invitation.round
        self._taken[self._back] = descend(
            self._learner, weights, work.held(), len(work.samples), work.spec.index, round_
        )

    def _start(self, worker: Worker, order: Train, tasks: object) -> None:
        worker.board.weights[:], worker.board.back[0] = order.arrays["weights"], self._back
        worker.done, worker.idle = 0, False
        worker.say(json.dumps([order.invitation.round, tasks]))

    def _store(self, work: Work) -> parcel.Stored:
        if work not in self._stored:
            self._stored[work] = parcel.put(self._samples, work.samples)
        return self._stored[work]


def spare_cores(crew: Crew, job: Job, learner: Learner, samples: int) -> SpareCores | None:
    """None where workers would not pay. The fleet holds `samples`."""
    scenario, training, size = job.scenario, job.scenario.training, learner.initial_weights.size
    passes = training.rounds * training.local_steps * scenario.invited
    per_pass = samples / scenario.device_count
    steps, flops = passes * max(1, per_pass / (training.batch_size or per_pass)), passes * per_pass * 4 * size
    worthwhile = crew.workers or steps >= _WORTH_STEPS or flops >= _WORTH_FLOPS
    if not (crew.size and worthwhile and learner.is_plain({})) or job.needs_edge:
        crew.close()
        return None
    if not crew.workers:
        crew.start()
    slots = max(1, min(scenario.invited, _MOST_BYTES // learner.initial_weights.nbytes) // crew.size)
    for worker in crew.workers:
        worker.brief(job, size, slots)
    return SpareCores(learner, crew.workers, crew.samples)
