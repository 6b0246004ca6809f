import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import tomli_w

import sidelink
from sidelink import read_study, sweep
from sidelink.study import design, identity, pool
from sidelink.study.tasks import Task
from studies import LOCAL, Log, gated, results, until, waiting_pids
from support import SIDELINK, small_scenario

RATES = {"training.learning_rate": [0.05, 0.1]}


@pytest.fixture(scope="module")
def two_workers(blobs_file, tmp_path_factory):
    out, log = tmp_path_factory.mktemp("workers"), Log()
    options = {"seeds": 2, "overrides": LOCAL, "workers": 2, "report": False, "watcher": log}
    return sweep(small_scenario(blobs_file), RATES, out=out, **options), log


def workers_of(pid):
    return [child for child in psutil.Process(pid).children() if "study.worker" in " ".join(child.cmdline())]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_studys_runs_are_those_of_sidelink_run(two_workers, run_small):
    study, _ = two_workers
    alone, shared = run_small(LOCAL | {"seed": 1}), sidelink.read_run(study.runs[3]["folder"])
    assert shared.scenario.runtime.transport == "memory"
    assert (shared.weights == alone.weights).all() and shared.summary["modelled_s"] == alone.summary["modelled_s"]
    assert not workers_of(os.getpid())


def test_a_watcher_hears_of_one_run_at_a_time(two_workers):
    assert two_workers[1].told == ["run", "folder", *range(7), "done"] * 4


def test_the_transport_is_memory_only_where_nothing_else_is_asked_for(small):
    base = sidelink.load(small)
    cells = [{}, {"runtime.transport": "grpc"}, {"runtime.clock": "emulated"}, {"app.path": "."}]
    assert [design.changed(base, "", cell).runtime.transport for cell in cells] == ["memory", "grpc", None, None]


def test_runs_go_side_by_side_and_a_crash_costs_one(small, tmp_path):
    with ThreadPoolExecutor() as threads:
        options = {"overrides": gated(tmp_path), "seeds": 3, "workers": 2, "out": tmp_path / "out", "report": False}
        study = threads.submit(sweep, small, **options)
        try:
            until(lambda: len(waiting_pids(tmp_path)) == 2)
            workers_of(os.getpid())[0].kill()
            until(lambda: len(waiting_pids(tmp_path)) == 3)
        finally:
            (tmp_path / "gate").unlink()
    assert [row["error"] for row in study.result().unfinished] == ["the worker process was killed by SIGKILL"]
    assert not sweep(small, watcher=(log := Log()), **options).unfinished and len(log.ran) == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_study_and_it_goes_on_when_repeated(small, tmp_path, ending):
    scenario = sidelink.load(small, gated(tmp_path)).model_dump(mode="json", exclude_none=True)
    (path := tmp_path / "small.toml").write_text(tomli_w.dumps(scenario))
    command = [*SIDELINK, "sweep", path, "--no-report", "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as study:
        try:
            until(lambda: waiting_pids(tmp_path))
            family = [child.pid for child in psutil.Process(study.pid).children(recursive=True)]
        finally:
            study.send_signal(ending)
        assert "Traceback" not in study.stderr.read()
    until(lambda: all(map(gone, family)))
    assert [row["status"] for row in read_study(tmp_path / "out").runs] == ["interrupted"]
    (tmp_path / "gate").unlink()
    run = sidelink.read_run(sweep(path, out=tmp_path / "out", report=False).runs[0]["folder"])
    assert run.summary["status"] == "complete" and not (tmp_path / "out" / "set-aside").exists()


def test_timed_runs_have_the_machine_to_themselves(small, tmp_path, monkeypatch):
    class Instant:
        alive = True

        def send(self, order):
            at_once.append((order.scenario.runtime.clock, len(workers._busy)))

        def outcome(self):
            return pool.Outcome(error=None)

    monkeypatch.setattr(pool, "Worker", Instant)
    monkeypatch.setattr(pool, "wait", lambda *_: True)
    at_once, workers = [], pool.Pool()
    workers.size = 4
    clocks = ["emulated", "virtual", "host", "virtual", "emulated"]
    list(workers.run([Task("", sidelink.load(small, {"runtime.clock": clock}), tmp_path) for clock in clocks]))
    assert at_once == [("virtual", 1), ("virtual", 2), ("emulated", 1), ("host", 1), ("emulated", 1)]


def test_there_are_no_more_workers_than_fit_in_memory(monkeypatch):
    monkeypatch.setattr(pool.host, "cores", lambda: 64)
    monkeypatch.setattr(pool.host, "available_bytes", lambda: 30 << 30)
    assert [pool.workers_for(size) for size in (0, 1 << 30, 8 << 30)] == [64, 3, 1]


def test_runs_that_differ_only_in_idle_keys_are_made_once(two_workers, small, tmp_path):
    idle = {"edge.cores": [1, 2], "d2d.budget": [0.5, 1.0], "compression.bits": [4, 8]}
    study = sweep(small, idle, overrides=LOCAL, out=tmp_path, report=False, watcher=(log := Log()))
    assert log.plans == [(1, 0)] and len(log.ran) == 1
    assert [row["modelled_s"] for row in study.table] == [two_workers[0].runs[2]["modelled_s"]] * 8


@pytest.mark.parametrize(
    ("switch", "key", "value"),
    [
        ({"edge.policy": "exact"}, "edge.cores", 7),
        ({"training.centralised": True}, "edge.clock_hz", 1e7),
        ({"d2d.policy": "mix"}, "d2d.neighbours", 1),
        ({"d2d.policy": "balance"}, "devices.slow.d2d_bps", 1e3),
        ({"compression.method": "quantise"}, "compression.bits", 2),
        ({"compression.method": "top-k"}, "compression.share", 0.5),
        ({"compression.method": "own:codec"}, "compression.share", 0.5),
        ({"model.kind": "mlp"}, "model.hidden", [3]),
        ({"data.partition": "dirichlet"}, "data.dirichlet_alpha", 9),
        ({"world.fading": "rayleigh"}, "world.coherence_s", 9),
        ({"training.target_accuracy": 0.5}, "training.target_rounds", 2),
        ({"runtime.clock": "emulated"}, "runtime.speed", 2),
    ],
)
def test_a_key_is_idle_only_while_its_feature_is_off(small, switch, key, value):
    def effective(*changes):
        return identity.effective(sidelink.load(small, LOCAL | dict(pair for each in changes for pair in each.items())))

    assert effective({key: value}) == effective()
    assert effective(switch, {key: value}) != effective(switch)


def test_cells_that_differ_only_in_numbers_are_set_up_once(small, monkeypatch):
    real, calls, checker = identity.set_up, [], identity.Checker()
    monkeypatch.setattr(identity, "set_up", lambda scenario: calls.append(scenario) or real(scenario))
    for cell in design.combinations({"d2d.policy": ["off", "mix"], "training.learning_rate": [0.1, 0.2, 0.3]}):
        checker.check(sidelink.load(small, cell))
    assert len(calls) == 2
    with pytest.raises(sidelink.InputError, match=r"strategy\.options"):
        checker.check(sidelink.load(small, {"strategy.options.nonsense": 1}))


def test_damaged_runs_are_set_aside_and_made_anew(two_workers, small, tmp_path):
    out = shutil.copytree(two_workers[0].folder, tmp_path / "copy")
    summary, rounds, devices, whole = (trial.folder for arm in read_study(out).arms for trial in arm.trials)
    (summary / "summary.json").write_text("{")
    (rounds / "rounds.csv").write_text("".join((rounds / "rounds.csv").read_text().splitlines(True)[:3]))
    (devices / "devices.csv").unlink()
    assert [row["status"] for row in read_study(out).runs] == ["damaged"] * 3 + ["complete"]
    (whole / "devices.csv").write_text("nonsense")
    page = sidelink.write_report(out).read_text()
    assert all(name in page for name in ("summary.json", "2 of its 7 rows", "devices.csv is missing", "are left out"))
    study = sweep(small, RATES, seeds=2, overrides=LOCAL, out=out, report=False, watcher=(log := Log()))
    assert log.plans == [(4, 1)] and results(study) == results(two_workers[0])
    assert (out / "set-aside" / f"{summary.name}-1" / "summary.json").read_text() == "{"


def test_an_interrupted_run_that_cannot_go_on_is_made_anew(two_workers, small, tmp_path):
    out = shutil.copytree(two_workers[0].folder, tmp_path / "copy")
    folder = read_study(out).arms[0].trials[0].folder
    (folder / "summary.json").write_text((folder / "summary.json").read_text().replace('"complete"', '"interrupted"'))
    (folder / "inputs.json").write_text("")
    assert results(sweep(small, RATES, seeds=2, overrides=LOCAL, out=out, report=False)) == results(two_workers[0])
    assert len(list((out / "set-aside").iterdir())) == 1
