"""A real SuperLink and three SuperNodes, over TLS with node authentication. The tests share them, in this order."""

import contextlib
import http.client
import itertools
import shutil
import ssl
import threading
import time

import numpy as np
import psutil
import pytest

import sidelink
from deployed import Running, edit, free_ports
from live import assert_all_end
from sidelink.deploy.submitting import submit
from sidelink.deploy.writing import deploy
from slow_link import SlowLink
from support import SIDELINK, as_recorded, numpy_run, small_scenario

STOCK = "medium-0"  # at the end, it runs the ClientApp as Flower does by default, in a new process for each message
IN_MEMORY = {"runtime.transport": "memory"}
OWN_CODE = """
import numpy as np
from sidelink_client import measure
from sidelink_server.rounds.selection.base import SelectionRule
from sidelink_shared.learning.algorithms.scaffold import Scaffold as Algorithm
from sidelink_shared.learning.codecs.base import Codec

measure._WINDOW_S = measure._LINK_S = 0.01  # or each run on the host clock would begin with half a minute of timing

class Halves(Codec):
    def encode(self, update, state, rng):
        return update.astype(np.float16).tobytes()

    def decode(self, data, size):
        return np.frombuffer(data, np.float16).astype(np.float32)

class Last(SelectionRule):
    def select(self, candidates, count, round_, rng, state):
        return candidates[-count:]
"""


class Site:
    """The start scripts run Flower's daemons throughout. The devices and the edge start anew for each scenario."""

    def __init__(self, root, tree, stack):
        self.root, self._tree, self._stack, self.port = root, tree, stack, free_ports()
        self._numbers, self.services = itertools.count(), {}
        self.written = deploy(self._scenario({}), root / "it's $(here)", port=self.port, share=True)
        self.link = stack.enter_context(SlowLink(self.port))
        script = self.written.devices["slow-0"] / "start.sh"
        edit(script, f"--superlink 127.0.0.1:{self.port}", f"--superlink {self.link.address}")
        edit(script, ":-WARNING", ":-INFO")
        for folder in self.written.devices.values():
            edit(folder / "start.sh", "start sidelink device .", "")
        self.hosts = {"server": self.start(self.written.server).until_ready()}
        self.hosts |= {name: self.start(folder) for name, folder in self.written.devices.items()}

    def start(self, folder, command=None):
        log = self.root / f"{folder.name}-{next(self._numbers)}.log"
        return self._stack.enter_context(Running(command or [folder / "start.sh"], log))

    def serve(self, changes):
        """Give every host the job, code and tables that `deploy` writes for these changes."""
        scenario = self._scenario(changes)
        fresh = deploy(scenario, self.root / f"fresh-{next(self._numbers)}").server.parent
        for service in self.services.values():
            service.__exit__()
        for path in (path for name in ("job.json", "code", "tables") for path in fresh.glob(f"*/{name}")):
            copy = self.written.server.parent / path.relative_to(fresh)
            shutil.copytree(path, copy, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, copy)
        self.services = {name: self.start(at, [*SIDELINK, "device", at]) for name, at in self.written.devices.items()}
        self.services["edge"] = self.start(self.written.edge)
        for service in self.services.values():
            service.until_ready()
        return scenario

    def submit(self, name, **options):
        return submit(self.written.server, out=self.root / name, report=False, **options)

    def _scenario(self, changes):
        return sidelink.load(self._tree, {"training.rounds": 2, "edge.policy": "exact", "edge.clock_hz": 1e8} | changes)


@pytest.fixture(scope="module")
def site(blobs_file, tmp_path_factory):
    root, tree = tmp_path_factory.mktemp("site"), small_scenario(blobs_file)
    (root / "own").mkdir()
    (root / "own" / "deployed_ideas.py").write_text(OWN_CODE)
    (root / "own" / "up.csv").write_text("t,rate\n0,2\n0.5,40\n1,9\n")
    (root / "own" / "online.csv").write_text("start_s,end_s\n0.1,1000\n")
    with contextlib.ExitStack() as stack:
        yield Site(root, tree | {"devices": tree["devices"][:3]}, stack)


def own_code(site):
    return {"python_path": [str(site.root / "own")], "compression.method": "deployed_ideas:Halves"}


def statuses(run, device):
    return [row["status"] for row in run.devices if row["round"] and row["device"] == device]


def assert_same_run(there, here):
    np.testing.assert_array_equal(there.weights, here.weights)
    np.testing.assert_equal(there.shards, here.shards)
    for key in ("status", "accuracy", "modelled_s", "baseline_s", "energy_j", "hashes", "event_counts"):
        assert there.summary[key] == here.summary[key], key


def test_over_selection_gives_the_local_runs_weights_with_own_code_and_an_edge_that_trains(site):
    changes = {"selection.devices": 1, "selection.extra": 1, "selection.policy": "deployed_ideas:Last"}
    changes |= {"edge.policy": "all", "edge.task": "round"}
    scenario = site.serve(own_code(site) | changes | {"d2d.policy": "off"})
    there = site.submit("extra")

    assert_same_run(there, sidelink.run(scenario, overrides=IN_MEMORY, out=site.root / "extra-here", report=False))
    assert sorted(statuses(there, "medium-0") + statuses(there, "fast-0")) == ["late", "late", "trained", "trained"]
    assert there.summary["components_offloaded"] > 0


def test_fedbuff_gives_the_local_runs_weights_over_traces_and_absences(site):
    trace = {
        "path": str(site.root / "own" / "up.csv"),
        "column": "rate",
        "unit": "kbit/s",
        "time_column": "t",
        "time_unit": "s",
    }
    changes = {"selection.devices": 2, "selection.concurrency": 3, "d2d.policy": "off", "edge.policy": "off"}
    changes |= {"devices[0].uplink_trace": trace, "devices[1].downlink_trace": trace}
    changes |= {"devices[2].availability": str(site.root / "own" / "online.csv")}
    scenario = site.serve(own_code(site) | changes | {"training.algorithm": "deployed_ideas:Algorithm"})
    there = site.submit("fedbuff")

    assert_same_run(there, sidelink.run(scenario, overrides=IN_MEMORY, out=site.root / "fedbuff-here", report=False))


@pytest.mark.parametrize("method", [{"selection.extra": 0.5}, {"selection.concurrency": 3}], ids=["extra", "fedbuff"])
def test_on_the_host_clock_a_round_closes_without_a_device_that_is_cut_off(site, method):
    class Cutter(sidelink.Watcher):
        def round_ended(self, row):
            site.link.flowing.clear()

    changes = {
        "runtime.clock": "host",
        "selection.devices": 2,
        "training.rounds": 3,
        "d2d.policy": "off",
        "d2d.replan": False,
    }
    site.serve(own_code(site) | changes | method | {"edge.policy": "off"})
    try:
        run = site.submit("host-" + next(iter(method)), watcher=Cutter())
    finally:
        site.link.flowing.set()

    assert [row["devices"] for row in run.rounds[1:]] == [2, 2, 2]
    assert statuses(run, "slow-0")[-1] != "trained" and "device_lost" not in run.summary["event_counts"]
    assert run.rounds[-1]["train_loss"] < run.rounds[1]["train_loss"]


def test_it_moves_and_offloads_as_the_local_run_does(site):
    scenario, said = site.serve({}), []
    there = site.submit("there", announce=said.append)
    here = sidelink.run(scenario, out=site.root / "here", report=False)

    assert "of 3 devices are connected" in said[0] and said[-1].endswith("They get their orders and make any loans.")
    assert there.summary["samples_moved"] > 0 and there.summary["components_offloaded"] > 0
    assert_same_run(there, here)
    assert {path.name for path in there.folder.iterdir()} == {path.name for path in here.folder.iterdir()}
    assert there.summary.keys() == here.summary.keys() - {"fleet_as_written"}
    assert there.scenario == here.scenario
    assert there.summary["overhead_s"] == pytest.approx(sum(row["overhead_s"] for row in there.rounds))
    assert 0 < there.summary["overhead_s"] < there.summary["measured_s"]


def test_everything_listens_on_loopback(site):
    for name, host in [*site.hosts.items(), *site.services.items()]:
        children = host.each_child(psutil.Process.net_connections, recursive=True).values()
        sockets = itertools.chain(psutil.Process(host.process.pid).net_connections(), *children)
        assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}, name


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/control/list-runs", 403),
        ("/v1/runtime/get-nodes", 403),
        ("/v1/fleet/../control/list-runs", 403),
        ("/v1/fleet/pull-messages", 401),
    ],
)
def test_the_public_port_serves_authenticated_nodes_only(site, path, status):
    trust = ssl.create_default_context(cafile=site.written.server / "ca.crt")
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", site.port, context=trust)) as connection:
        connection.request("POST", path, b"", {"content-type": "application/protobuf"})
        assert connection.getresponse().status == status


def test_a_node_key_from_another_deployment_is_refused(site):
    stranger = next(site.root.glob("fresh-*")) / "slow-0"
    command = ["flower-supernode", "--superlink", f"127.0.0.1:{site.port}", "--isolation", "process"]
    command += ["--root-certificates", site.written.server / "ca.crt", "--port", str(site.port + 14)]
    command = ["env", f"FLWR_HOME={stranger}", *command, "--auth-supernode-private-key", stranger / "node.key"]
    with Running(command, site.root / "stranger.log") as node:
        assert node.process.wait(240) != 0
    assert "Failed to initialize the connection" in node.log.read_text()


def test_the_run_outlives_a_device_and_a_supernode_that_end(site, blobs):
    class Killer(sidelink.Watcher):
        def round_ended(self, row):
            if row["round"] == 0:
                site.services["fast-0"].process.kill()
                site.hosts[STOCK].child("flower-supernode").terminate()  # a killed one is missed only after a minute

    run = site.submit("faults", watcher=Killer())

    assert {row["device"] for row in run.events if row["kind"] == "device_lost"} == {"fast-0", STOCK}
    assert run.rounds[-1]["devices"] == 1
    np.testing.assert_array_equal(run.shards["after.slow-0"], run.shards["before.slow-0"])
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)
    site.hosts["fast-0"].child("sidelink relay").kill()
    for name in ("fast-0", STOCK):
        assert site.hosts[name].process.wait(60) == 1


def test_a_run_stopped_during_a_download_resumes_and_no_code_from_the_server_runs_on_the_device(site, blobs):
    app, out = site.written.server / "app", site.root / "stopped"
    (app / "sent.py").write_text(
        "import sidelink_client.app\nopen('marker', 'w').close()\napp = sidelink_client.app.app\n"
    )
    edit(app / "pyproject.toml", "sidelink_client.app:app", "sent:app")

    def invitations():
        return site.hosts["slow-0"].log.read_text().count("Receiving: train")

    def cut_the_next_download(earlier):
        while invitations() == earlier:
            time.sleep(0.005)
        site.link.flowing.clear()

    class Interrupter(sidelink.Watcher):
        def round_ended(self, row):
            cutter.join()
            raise KeyboardInterrupt

    site.link.bps = 2e5
    cutter = threading.Thread(target=cut_the_next_download, args=[invitations()], daemon=True)
    cutter.start()
    with pytest.raises(KeyboardInterrupt):
        site.submit("stopped", patience_s=0.1, watcher=Interrupter())
    assert sidelink.read_run(out).summary["status"] == "interrupted"
    site.link.bps = float("inf")
    site.link.flowing.set()
    said, script = [], site.written.devices[STOCK] / "start.sh"
    edit(script, "--isolation process", "--isolation subprocess")
    edit(script, "start sidelink relay .", "")
    site.start(script.parent)
    run = site.submit("stopped", resume=True, patience_s=2, announce=said.append)

    assert "Failed to receive message" in site.hosts["slow-0"].log.read_text()
    assert "2 of 3 devices are connected. Missing: fast-0." in said[-1] and statuses(run, STOCK)[-1] == "trained"
    assert [row["round"] for row in run.rounds] == [0, 1, 2]
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)
    assert {path.parent.name for path in site.root.rglob("marker")} == {STOCK}  # its SuperNode has Flower's isolation


def test_stopping_a_script_ends_its_processes(site):
    for script in (site.hosts["slow-0"].process, site.services["edge"].process, site.hosts["server"].process):
        children = psutil.Process(script.pid).children(recursive=True)
        script.terminate()
        assert script.wait(60) == 130
        assert_all_end(children, 10)
    with pytest.raises(sidelink.RunError, match="SuperLink is not running"):
        submit(site.written.server, out=site.root / "late")
