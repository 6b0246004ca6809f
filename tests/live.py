"""A `sidelink` command that is still running, to which a test can send real signals."""

import contextlib
import json
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import tomli_w

import sidelink
from support import SIDELINK, shards

PATIENCE_S = 120


def wait_for(condition, what, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return result


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_all_end(processes, patience_s=5):
    wait_for(lambda: not any(map(alive, processes)), "every process to end", patience_s)


class Live:
    def __init__(self, scenario, place, **popen):
        place.mkdir(exist_ok=True)
        (place / "scenario.toml").write_text(tomli_w.dumps(scenario))
        (place / "tmp").mkdir()
        self.folder, self.temporary = place / "run", place / "tmp"
        self._stderr = place / "stderr.txt"
        command = [*SIDELINK, "run", place / "scenario.toml", "--out", self.folder, "--no-report"]
        with self._stderr.open("w") as stderr:
            environment = os.environ | {"TMPDIR": str(self.temporary)}
            self.launcher = subprocess.Popen(command, stdout=stderr, stderr=stderr, env=environment, **popen)
        self.seen = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.launcher.kill()
        self.launcher.wait()
        for process in filter(alive, self.seen.values()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def text(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def pids(self):
        pids = json.loads(self.text("logs/processes.json") or "{}")
        for pid in pids.values() - self.seen.keys():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.seen[pid] = psutil.Process(pid)
        return pids

    def until(self, condition, what):
        def reached():
            ended = self.launcher.poll() is not None
            self.pids()
            result = condition()
            assert result or not ended, f"the run ended before {what}:\n{self.stderr}"
            return result

        wait_for(reached, what)

    def until_transfers(self):
        self.until(lambda: "ordering" in self.text("logs/server.log"), "the transfer order")

    def until_round(self, number):
        self.until(lambda: self.text("rounds.csv").count("\n") >= number + 2, f"round {number}")

    def until_event(self, kind):
        self.until(lambda: f",{kind}," in self.text("events.csv"), f"a {kind} event")

    def send(self, name, number=signal.SIGKILL):
        process = self.seen.get(self.pids()[name])
        with contextlib.suppress(psutil.NoSuchProcess):
            if process:
                process.send_signal(number)

    def finish(self):
        """The exit status, once the launcher and everything that it started are gone."""
        self.until(lambda: self.launcher.poll() is not None, "the end")
        assert_all_end(self.seen.values())
        assert "Traceback" not in self.stderr, self.stderr
        return self.launcher.returncode

    def run(self):
        return sidelink.read_run(self.folder)


def assert_each_sample_trained_once(run):
    """In the holdings of every round, the devices present train on exactly their own samples, taken together."""
    before = shards(run, "before")
    paths = list(run.folder.glob("holdings/*"))
    assert paths
    for path in paths:
        held = {key.removeprefix("held."): rows for key, rows in np.load(path).items()}
        owned = np.concatenate([before[device] for device in held])
        assert sorted(np.concatenate(list(held.values()))) == sorted(owned), path.name
