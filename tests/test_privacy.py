"""What leaves a device, judged from the bytes that others receive."""

import json

import numpy as np
import pytest

from support import shards

# Logs every request that the peer and edge services receive, and every reply that reaches the server.
TAP = """
import os, pathlib
from sidelink_shared.learning.models.ssvm import SSVM
from sidelink_shared.transport import flower
from sidelink_shared.transport import rpc

def tapped(function):
    def tap(message):
        with open(pathlib.Path(__file__).parent / f"{os.getpid()}.bytes", "ab") as file:
            file.write(message.SerializeToString())
        return function(message)
    return tap

guarded = rpc.Service._guarded
rpc.Service._guarded = lambda self, method, handle: guarded(self, method, tapped(handle))
flower.open_reply = tapped(flower.open_reply)
"""


@pytest.fixture
def received(run_with_plugin, blobs, tmp_path):
    """The run, and for each process the rows of the training set that appear in what it received."""

    def tap(overrides):
        run = run_with_plugin(TAP, {"d2d.policy": "mix", "edge.policy": "all", "training.rounds": 20} | overrides)
        rows = {}
        for name, pid in json.loads((run.folder / "logs/processes.json").read_text()).items():
            path = tmp_path / f"{pid}.bytes"
            data = path.read_bytes() if path.exists() else b""
            rows[name] = {row for row, x in enumerate(blobs["x_train"]) if x.tobytes() in data}
        assert (tmp_path / f"{json.loads((run.folder / 'logs/processes.json').read_text())['server']}.bytes").exists()
        return run, rows

    return tap


def test_private_samples_reach_nobody_and_no_sample_reaches_the_server(received):
    run, rows = received({"devices.slow.private_fraction": 0.3, "devices.fast.private_fraction": 1.0})
    seen = set().union(*rows.values())
    unseen = {name: len(set(own.tolist()) - seen) for name, own in shards(run, "before").items()}
    assert 60 <= unseen.pop("slow-0") <= 80
    assert unseen == {"medium-0": 0, "fast-0": 200, "fastest-0": 0}
    assert rows["server"] == set()
    for name, held in shards(run, "after").items():
        assert rows[name] == set(np.setdiff1d(held, shards(run, "before")[name]).tolist())


def test_borrowed_samples_go_no_further_than_their_owner_allows(received):
    run, rows = received({"devices.slow.uses_edge": False, "devices.slow.lends_to": ["fastest"]})
    slow = set(shards(run, "before")["slow-0"].tolist())
    assert {name for name in rows if rows[name] & slow} == {"fastest-0"}
    assert rows["edge"] & set(shards(run, "after")["fastest-0"].tolist())


def test_label_counts_stay_with_a_device_that_keeps_them(run_small):
    run = run_small({"devices.slow.shares_label_counts": False, "d2d.policy": "mix"})
    borrowers = {row["to"] for row in run.transfers if row["from"] == "slow-0"}
    assert borrowers
    for device in run.fleet["devices"]:
        assert (device["label_counts"] is None) == (device["name"] == "slow-0")
        assert (device["label_counts_after"] is None) == (device["name"] in {"slow-0", *borrowers})
