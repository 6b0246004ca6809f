import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import sidelink
from sidelink import sweep
from sidelink.study import identity, parcel
from studies import Log, gated, results, until, waiting_pids
from support import small_scenario, write_blobs

pytest.importorskip("distributed")
remote = pytest.importorskip("sidelink.study.remote")

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Dask:
    """A real scheduler and workers."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self._start("dask_scheduler", "--port", "0", "--scheduler-file", folder / "scheduler.json")
        written = until(lambda: "".join(path.read_text() for path in folder.glob("scheduler.json")))
        self.address = json.loads(written)["address"]

    def add_worker(self):
        return self._start("dask_worker", self.address, "--no-nanny", "--nthreads", "1")

    def _start(self, module, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.{module}", *arguments, *ON_LOOPBACK]
        environment = os.environ | {"TMPDIR": str(self.folder)}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL))
        return self.processes[-1]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    cluster = Dask(tmp_path_factory.mktemp("dask"))
    cluster.add_worker()
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_a_cluster_needs_none_of_this_machines_files_and_gives_the_local_results(dask, tmp_path):
    class TakeTheFilesAway(Log):
        """The second run can't have read them: it starts after the first has ended."""

        def run_ended(self, error):
            if inputs.exists():
                inputs.rename(tmp_path / "elsewhere")

    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "slow-0.csv").write_text("time_s,mbps\n0,0.01\n1,0.02\n")
    (inputs / "far_policy.py").write_text("from far_helpers import plan\n")
    (inputs / "far_helpers").mkdir()
    (inputs / "far_helpers" / "count.txt").write_text("30")
    (inputs / "far_helpers" / "__init__.py").write_text(
        "import pathlib, sidelink\n"
        "def plan(problem, rng):\n"
        "    print('planned in', __file__)\n"
        "    count = int(pathlib.Path(__file__).with_name('count.txt').read_text())\n"
        "    return [sidelink.Move('slow-0', 'fast-0', count)]\n"
    )
    own = {"d2d.policy": "far_policy:plan", "python_path": [inputs], "devices.0.uplink_trace": inputs / "{device}.csv"}
    scenario = sidelink.load(small_scenario(write_blobs(inputs / "data.npz")), own)
    vary = {"training.learning_rate": [0.1, 0.2, 1e4]}
    local = sweep(scenario, vary, workers=1, out=tmp_path / "local", report=False)
    options = {"cluster": dask.address, "out": tmp_path / "far", "report": False}
    far = sweep(scenario, vary, watcher=(log := TakeTheFilesAway()), **options)
    assert results(far) == results(local) and [row["status"] for row in far.runs] == ["complete"] * 2 + ["failed"]
    assert log.told.count(6) == 2
    ours, theirs = (sidelink.read_run(study.runs[0]["folder"]) for study in (local, far))
    assert theirs.summary["samples_moved"] == 30 and (ours.weights == theirs.weights).all()
    assert (theirs.folder / "scenario.toml").read_text() == (ours.folder / "scenario.toml").read_text()
    assert f"planned in {dask.folder}" in "".join(path.read_text() for path in theirs.folder.glob("logs/*.log"))
    (tmp_path / "elsewhere").rename(inputs)
    sweep(scenario, vary, watcher=(log := Log()), **options)
    assert log.plans == [(3, 3)]


def test_a_lost_workers_run_goes_to_another(dask, small, tmp_path):
    with ThreadPoolExecutor() as threads:
        options = {"overrides": gated(tmp_path), "seeds": 2, "out": tmp_path / "out", "report": False}
        study = threads.submit(sweep, small, cluster=dask.address, **options)
        try:
            until(lambda: waiting_pids(tmp_path))
            family = psutil.Process(dask.processes[-1].pid).children(recursive=True)
            dask.processes[-1].kill()
            dask.add_worker()
        finally:
            (tmp_path / "gate").unlink()
    assert [row["status"] for row in study.result().runs] == ["complete"] * 2
    until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))


def test_a_cluster_without_workers_is_waited_for_and_a_lost_one_is_an_error(small, tmp_path, capfd):
    class LoseIt(Log):
        def waiting(self, reason):
            self.told.append(reason)
            empty.processes[0].kill()

    empty = Dask(tmp_path)
    try:
        with pytest.raises(sidelink.RunError, match="scheduler was lost"):
            sweep(small, cluster=empty.address, out=tmp_path / "out", watcher=(log := LoseIt()))
    finally:
        empty.processes[0].kill()
        empty.processes[0].wait()
    assert log.told == ["the cluster has no workers"] and "Traceback" not in capfd.readouterr().err


def test_a_worker_with_other_code_is_refused(dask, small, tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "runtime_code", lambda: "edited")
    with pytest.raises(sidelink.RunError, match="another version of Sidelink"):
        sweep(small, cluster=dask.address, out=tmp_path, report=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ""}, "should be a Dask scheduler's address"),
        ({"cluster": "nonsense://127.0.0.1:1"}, "no Dask scheduler answers"),
        ({"cluster": "tcp://127.0.0.1:1", "clock": "emulated"}, "one at a time"),
        ({"cluster": "tcp://127.0.0.1:1", "workers": 2}, "give only one"),
    ],
)
def test_a_bad_request_for_a_cluster_is_refused(small, tmp_path, options, message):
    with pytest.raises(sidelink.InputError, match=message):
        sweep(small, out=tmp_path, **options)


def test_only_what_a_run_reads_is_sent(small, tmp_path):
    names = ["MNIST/raw/train-images-idx3-ubyte.gz", "KMNIST/raw/train-images-idx3-ubyte", "notes.txt", "other.py"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    scenario = sidelink.load(small, {"data.source": "torchvision:mnist", "data.root": tmp_path} | gated(tmp_path))
    sent = parcel.input_files(parcel.portable(scenario))
    assert sent == {tmp_path / names[0], *tmp_path.glob("gated_*.py")}


def test_a_flower_project_travels_whole():
    project = Path(__file__).parents[1] / "examples" / "flower_app"
    sent = parcel.input_files(parcel.portable(sidelink.load("default", {"app.path": project})))
    assert sent == {project / "pyproject.toml", *project.glob("spiral/*.py")}


def test_a_workers_copy_of_the_inputs_goes_with_its_last_user(tmp_path):
    (tmp_path / "data.csv").write_text("private")
    inputs = remote._Inputs(parcel.pack([tmp_path / "data.csv"], tmp_path), tmp_path)
    root = inputs.root
    assert (root / "data.csv").read_text() == "private"
    del inputs
    assert not root.exists()
