"""A real SuperLink and three SuperNodes, over TLS with node authentication. The tests share them, in this order."""

import contextlib
import http.client
import itertools
import ssl
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import sidelink
from deployed import Running, edit, free_ports
from live import assert_all_end
from sidelink.deploy.submitting import submit
from sidelink.deploy.writing import deploy
from slow_link import SlowLink
from support import as_recorded, numpy_run, small_scenario

STOCK = "medium-0"  # runs the ClientApp as Flower does by default, in a new process for each message


@pytest.fixture(scope="module")
def site(blobs_file, tmp_path_factory):
    root, tree, port = tmp_path_factory.mktemp("site"), small_scenario(blobs_file), free_ports()
    tree["devices"] = tree["devices"][:3]
    scenario = sidelink.load(tree, {"training.rounds": 3, "edge.policy": "exact", "edge.clock_hz": 1e8})
    written = deploy(scenario, root / "it's $(here)", port=port, share=True)
    script = written.devices[STOCK] / "start.sh"
    edit(script, "--isolation process", "--isolation subprocess")
    edit(script, "start sidelink relay .", "")
    with contextlib.ExitStack() as stack:
        link = stack.enter_context(SlowLink(port))
        script = written.devices["slow-0"] / "start.sh"
        edit(script, f"--superlink 127.0.0.1:{port}", f"--superlink {link.address}")
        edit(script, ":-WARNING", ":-INFO")

        def start(folder):
            return stack.enter_context(Running([folder / "start.sh"], root / f"{folder.name}.log"))

        hosts = {folder.name: start(folder).until_ready() for folder in (written.server, written.edge)}
        hosts |= {name: start(folder) for name, folder in written.devices.items()}
        for host in hosts.values():
            host.until_ready()
        yield SimpleNamespace(root=root, scenario=scenario, written=written, hosts=hosts, port=port, link=link)


def test_it_gives_the_local_runs_weights_and_folder(site):
    said = []
    there = submit(site.written.server, out=site.root / "there", report=False, announce=said.append)
    here = sidelink.run(site.scenario, out=site.root / "here", report=False)

    assert "of 3 devices are connected" in said[0] and said[-1].endswith("They get their orders and make any loans.")
    assert there.summary["samples_moved"] > 0 and there.summary["components_offloaded"] > 0
    np.testing.assert_array_equal(there.weights, here.weights)
    np.testing.assert_equal(there.shards, here.shards)
    assert {path.name for path in there.folder.iterdir()} == {path.name for path in here.folder.iterdir()}
    assert there.summary.keys() == here.summary.keys()
    for key in ("status", "accuracy", "modelled_s", "energy_j", "hashes", "event_counts"):
        assert there.summary[key] == here.summary[key]
    assert there.scenario == here.scenario
    assert there.summary["overhead_s"] == pytest.approx(sum(row["overhead_s"] for row in there.rounds))
    assert 0 < there.summary["overhead_s"] < there.summary["measured_s"]


def test_everything_listens_on_loopback(site):
    for name, host in site.hosts.items():
        sockets = itertools.chain(*host.each_child(psutil.Process.net_connections, recursive=True).values())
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
    stranger = deploy(site.scenario, site.root / "other").devices["slow-0"]
    command = ["flower-supernode", "--superlink", f"127.0.0.1:{site.port}", "--isolation", "process"]
    command += ["--root-certificates", site.written.server / "ca.crt", "--port", str(site.port + 14)]
    command = ["env", f"FLWR_HOME={stranger}", *command, "--auth-supernode-private-key", stranger / "node.key"]
    with Running(command, site.root / "stranger.log") as node:
        assert node.process.wait(240) != 0
    assert "Failed to initialize the connection" in node.log.read_text()


def test_the_run_outlives_a_dead_device_and_a_dead_supernode(site, blobs):
    class Killer(sidelink.Watcher):
        def round_ended(self, row):
            if row["round"] == 0:
                site.hosts["fast-0"].child("sidelink device").kill()
                site.hosts[STOCK].child("flower-supernode").kill()

    run = submit(site.written.server, out=site.root / "faults", report=False, watcher=Killer())

    assert {row["device"] for row in run.events if row["kind"] == "device_lost"} == {"fast-0", STOCK}
    assert run.rounds[-1]["devices"] == 1
    np.testing.assert_array_equal(run.shards["after.slow-0"], run.shards["before.slow-0"])
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)
    for name in ("fast-0", STOCK):
        assert site.hosts[name].process.wait(60) == 1


def test_a_run_stopped_during_a_download_resumes_and_no_code_from_the_server_runs_on_the_device(site, blobs):
    app, out = site.written.server / "app", site.root / "stopped"
    (app / "sent.py").write_text(
        "import sidelink_client.app\nopen('marker', 'w').close()\napp = sidelink_client.app.app\n"
    )
    edit(app / "pyproject.toml", "sidelink_client.app:app", "sent:app")

    class Interrupter(sidelink.Watcher):
        def round_ended(self, row):
            site.link.bps, received = 5e4, site.hosts["slow-0"].log.read_text().count("Receiving: ")
            while site.hosts["slow-0"].log.read_text().count("Receiving: ") == received:
                time.sleep(0.01)
            site.link.flowing.clear()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        submit(site.written.server, out=out, patience_s=1, report=False, watcher=Interrupter())
    assert sidelink.read_run(out).summary["status"] == "interrupted"
    site.link.bps = float("inf")
    site.link.flowing.set()
    said = []
    run = submit(site.written.server, out=out, resume=True, patience_s=1, report=False, announce=said.append)

    assert "Failed to receive message" in site.hosts["slow-0"].log.read_text()
    assert "1 of 3 devices are connected. Missing: fast-0, medium-0." in said[-1]
    assert [row["round"] for row in run.rounds] == [0, 1, 2, 3]
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)
    assert {path.parent.name for path in site.root.rglob("marker")} <= {STOCK}  # its SuperNode has Flower's isolation


def test_stopping_a_script_ends_its_processes(site):
    for name in ("slow-0", "edge", "server"):
        script = site.hosts[name].process
        children = psutil.Process(script.pid).children(recursive=True)
        script.terminate()
        assert script.wait(60) == 130
        assert_all_end(children, 10)
    with pytest.raises(sidelink.RunError, match="SuperLink is not running"):
        submit(site.written.server, out=site.root / "late")
