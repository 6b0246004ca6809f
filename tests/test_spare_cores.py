"""Workers on spare cores change no bit of a run in memory, and a run does not depend on them."""

import numpy as np
import psutil
import pytest

from sidelink.local import crew, spare_cores
from sidelink.local.descent_worker import Board

SETTINGS = {"model.kind": "mlp", "training.batch_size": 16, "training.rounds": 12, "world.dropout": 0.2}


@pytest.mark.parametrize(("killed", "algorithm"), [(False, "sgd"), (True, "sgd"), (False, "fednova")])
def test_workers_change_nothing(run_small, small, monkeypatch, killed, algorithm):
    small["training"]["algorithm"] = algorithm
    small["devices"] = [{"count": 12, "clock_hz": {"uniform": [1e8, 8e8]}, "samples": 80}]
    alone, replies, foresee, reply = run_small(SETTINGS), [], spare_cores.SpareCores.foresee, Board.reply

    def foresee_when_ready(self, cohort):
        for worker in self._workers:
            while not (worker.idle or worker.gone):
                worker.listen(60)
        foresee(self, cohort)
        if killed and len(replies) > 5:
            self._workers[0].process.kill()

    monkeypatch.setattr(spare_cores, "_WORTH_STEPS", 0)
    monkeypatch.setattr(crew, "usable_cores", lambda: 3)
    monkeypatch.setattr(spare_cores.SpareCores, "foresee", foresee_when_ready)
    monkeypatch.setattr(Board, "reply", lambda board, slot: replies.append(slot) or reply(board, slot))
    helped = run_small(SETTINGS)
    np.testing.assert_array_equal(helped.weights, alone.weights)
    assert [row["train_loss"] for row in helped.rounds] == [row["train_loss"] for row in alone.rounds]
    assert len(replies) >= 12
    assert not [child for child in psutil.Process().children() if "descent_worker" in " ".join(child.cmdline())]
