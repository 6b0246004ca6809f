"""What `sidelink deploy` writes, and what a device and its certificates allow."""

import json
import shutil
import signal
import stat
import sys
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import sidelink
from deployed import Running, edit, free_ports
from sidelink.deploy.hosts import own_spec, serve_device
from sidelink.deploy.settings import DeviceSettings
from sidelink.deploy.writing import deploy
from sidelink_client.lending import peer
from sidelink_client.service import RemoteDevice
from sidelink_shared.config import fleet
from sidelink_shared.config.job_file import read_job
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.transport import chunks, orders, rpc
from sidelink_shared.transport.access import Token
from sidelink_shared.transport.network import GrpcNetwork
from sidelink_shared.transport.order_records import from_content, to_content
from sidelink_shared.transport.peer_pb2 import LoanChunk
from sidelink_shared.transport.tls import MutualTls
from support import SIDELINK, cli, small_scenario


@pytest.fixture
def written(small, tmp_path):
    return deploy(sidelink.load(small, {"edge.policy": "all"}), tmp_path / "out", port=free_ports())


def test_each_folder_holds_its_own_secrets_and_data_only(written):
    hosts = [written.server, written.edge, *written.devices.values()]
    files = [path for path in written.server.parent.rglob("*") if path.is_file()]
    secrets = [path for path in files if b"PRIVATE KEY" in path.read_bytes() or path.suffix == ".secret"]
    expected = {folder / "host.key" for folder in hosts}
    expected |= {folder / name for folder in written.devices.values() for name in ("node.key", "local.secret")}
    assert set(secrets) == expected
    assert len({path.read_bytes() for path in secrets}) == len(secrets)
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in hosts} == {0o700}
    data = {written.server / "test.npz", *(folder / "data.npz" for folder in written.devices.values())}
    assert {path for path in files if path.suffix == ".npz"} == data
    rows = np.concatenate([np.load(folder / "data.npz")["sidelink_rows"] for folder in written.devices.values()])
    assert len(set(rows)) == len(rows) == 800


def test_the_command_writes_once(tmp_path):
    arguments = ("deploy", "cai2019", "--server", "lab.example", "--out", tmp_path / "out", "--json")
    first, second = cli(*arguments), cli(*arguments)
    assert len(json.loads(first.stdout)["devices"]) == 9
    assert second.returncode == 2 and "already exists" in second.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"server": "lab; reboot"}, "--server: should be a host name"),
        ({"server": "lab:9092"}, "with no port"),
        ({"server": "0.0.0.0"}, "other hosts can reach"),
        ({"edge": "192.168.1.300"}, "--edge"),
        ({"port": 65_530}, "--port: should be from 1 to 65521"),
    ],
)
def test_bad_options_write_nothing(small, tmp_path, options, cause):
    with pytest.raises(sidelink.InputError, match=cause):
        deploy(small, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_own_code_travels_with_each_folder(small, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "travelling_policy.py").write_text("def place(task, rng):\n    return [True] * 9\n")
    overrides = {"edge.policy": "travelling_policy:place", "python_path": [str(tmp_path / "home")]}
    monkeypatch.setattr("sys.path", [*sys.path])
    moved = deploy(sidelink.load(small, overrides), tmp_path / "out").devices["slow-0"].rename(tmp_path / "pi")
    shutil.rmtree(tmp_path / "home")
    monkeypatch.delitem(sys.modules, "travelling_policy")
    assert load_policy(read_job(moved / "job.json").scenario)(None, None).all()


def test_each_table_reaches_those_who_read_it_and_nobody_else(small, tmp_path):
    home, texts = tmp_path / "home", {}
    for name in ("slow-0/up.csv", "slow-1/up.csv", "other/up.csv", "down.csv"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        texts[name] = f"time_s,bps\n0,{len(texts) + 1}e6\n1,5e6\n"
        (home / name).write_text(texts[name])
    (home / "online.csv").write_text("start_s,end_s\n0,100\n")
    small["devices"][0] |= {"count": 2, "uplink_trace": str(home / "{device}" / "up.csv")}
    small["devices"][1] |= {"uplink_trace": {"path": str(home / "other/up.csv"), "column": "bps", "unit": "bit/s"}}
    small["devices"][2] |= {"downlink_trace": str(home / "down.csv"), "availability": str(home / "online.csv")}
    deploy(small, tmp_path / "out")
    shutil.rmtree(home)
    moved = (tmp_path / "out").rename(tmp_path / "moved")

    def specs(host):
        return {spec.name: spec for spec in fleet.devices(read_job(moved / host / "job.json").scenario)}

    for host in ("server", "slow-1"):
        assert specs(host)["slow-1"].uplink_trace.read_text() == texts["slow-1/up.csv"]
    for host in ("server", "medium-0"):
        trace = specs(host)["medium-0"].uplink_trace
        assert (trace.path.read_text(), trace.column, trace.unit) == (texts["other/up.csv"], "bps", "bit/s")
    for host in ("server", "fast-0"):
        assert specs(host)["fast-0"].downlink_trace.read_text() == texts["down.csv"]
    assert specs("server")["fast-0"].availability.read_text() == "start_s,end_s\n0,100\n"
    counts = {host.name: len(list(host.rglob("*.csv"))) for host in moved.iterdir()}
    assert counts == {"server": 5, "slow-0": 1, "slow-1": 1, "medium-0": 1, "fast-0": 1, "fastest-0": 0}


def test_a_run_in_memory_cannot_be_deployed(small, tmp_path):
    with pytest.raises(sidelink.InputError, match=r"runtime\.transport"):
        deploy(sidelink.load(small, {"runtime.transport": "memory"}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("device.toml", "uses_edge = false", 'uses_edge = "no"', "device.toml: sharing.uses_edge: should be a valid"),
        ("device.toml", "uses_edge", "use_edge", "sharing.use_edge: unknown key"),
        ("device.toml", "lends_to = []", 'lends_to = ["quick-0"]', "no device named 'quick-0'"),
        ("device.toml", "lends_to = []", "lends_to = true", "sharing.lends_to: should be a list of device names"),
        ("device.toml", '"data.npz"', '"mine.npz"', "mine.npz: "),
        ("host.key", "PRIVATE", "BROKEN", "host.key is damaged"),
        ("job.json", "scenario", "scene", "job.json: is damaged"),
    ],
)
def test_a_devices_bad_file_is_named(written, file, old, new, cause):
    edit(written.devices["slow-0"] / file, old, new)
    with pytest.raises(sidelink.InputError, match=cause):
        serve_device(written.devices["slow-0"], pytest.fail)


def test_only_the_devices_own_file_turns_sharing_on(written):
    folder = written.devices["slow-0"]

    def allowed():
        spec = own_spec(folder, DeviceSettings.read(folder), read_job(folder / "job.json"))
        return spec.lends_to, spec.uses_edge, spec.shares_label_counts

    assert allowed() == ((), False, False)
    edit(folder / "device.toml", "lends_to = []", 'lends_to = ["fast-0"]')
    edit(folder / "device.toml", "uses_edge = false", "uses_edge = true")
    assert allowed() == (("fast-0",), True, False)
    (folder / "device.toml").write_text((folder / "device.toml").read_text().partition("\n[sharing]")[0])
    assert allowed() == ((), False, False)


def test_a_new_device_refuses_the_servers_orders_to_share(written, tmp_path):
    folder = written.devices["slow-0"]
    job, port = read_job(folder / "job.json"), DeviceSettings.read(folder).device_port
    borrower = peer.PeerService(job, ["fast-0"], GrpcNetwork(MutualTls.read(written.devices["fast-0"]), 10))
    np.savez(folder / "mine.npz", x=np.ones((30, 20), np.uint8), y=np.arange(30) % 4)
    edit(folder / "device.toml", '"data.npz"', '"mine.npz"')
    with Running([*SIDELINK, "device", folder], tmp_path / "log") as running:
        running.until_ready()

        def ask(order, secret=folder / "local.secret", timeout_s=10):
            device = RemoteDevice(f"127.0.0.1:{port}", secret, timeout_s)
            return from_content(order.ANSWER, device.answer(order.KIND, to_content(order)))

        profile = ask(orders.Introduce(fingerprint=job.fingerprint)).profile
        assert (profile.samples, profile.label_counts, profile.lendable_counts) == (30, None, None)
        assert (profile.lends_to, profile.uses_edge) == ((), False)
        loan = orders.Loan(borrower="fast-0", address=borrower.server.address, samples=5)
        lend = orders.Lend(plan_version=1, sent_at=None, already_lent=[], loans=[loan])
        assert "does not lend" in ask(lend).loans[0].failure
        assert borrower.collect("fast-0") == []
        assigned = ask(orders.Assign(plan_version=1, lent=[], borrowed={}, uses_edge=True))
        assert (assigned.label_counts, assigned.movable) == (None, [])

        with pytest.raises(orders.Failure, match="not part of this run"):
            ask(lend, secret=written.devices["fast-0"] / "local.secret")
        running.process.send_signal(signal.SIGSTOP)
        with pytest.raises(orders.Failure, match="does not answer"):
            ask(lend, timeout_s=0.5)
    borrower.server.stop()


@pytest.fixture(scope="module")
def parties(blobs_file, tmp_path_factory):
    root, scenario = tmp_path_factory.mktemp("tls"), sidelink.load(small_scenario(blobs_file), {"edge.policy": "all"})
    ours, theirs = deploy(scenario, root / "ours"), deploy(scenario, root / "theirs")
    access = {folder.name: MutualTls.read(folder) for folder in (ours.server, ours.edge, *ours.devices.values())}
    for name in ("slow-0", "fast-0"):  # the right name and the right trust, from the wrong authority
        other = MutualTls.read(theirs.devices[name])
        access[f"foreign {name}"] = MutualTls(access["server"].authority, other.certificate, other.key)
    job = read_job(ours.server / "job.json")
    samples = read_device_file(ours.devices["slow-0"] / "data.npz", job.shape, 0)
    return SimpleNamespace(access=access | {"no TLS": Token("")}, job=job, chunk=chunks.encode(samples[:5], 0, 5))


@pytest.mark.parametrize(
    ("caller", "listener", "arrives"),
    [
        ("slow-0", "fast-0", True),
        *((caller, "fast-0", False) for caller in ("server", "edge", "medium-0", "foreign slow-0", "no TLS")),
        *(("slow-0", listener, False) for listener in ("server", "edge", "medium-0", "foreign fast-0", "no TLS")),
    ],
)
def test_a_loan_needs_the_owners_and_the_borrowers_own_certificates(parties, caller, listener, arrives):
    service = peer.PeerService(parties.job, ["fast-0"], GrpcNetwork(parties.access[listener], 10))
    loan = LoanChunk(
        owner="server" if caller == "server" else "slow-0", borrower="fast-0", plan_version=1, chunk=parties.chunk
    )
    link = rpc.Caller(parties.access[caller], rpc.options(10, rpc.CHUNK_BYTES))
    try:
        link.call(service.server.address, "fast-0", peer.SERVICE.methods_by_name["Lend"], loan)
    except grpc.RpcError:
        assert not arrives
    finally:
        service.server.stop()
    assert len(service.collect("fast-0")) == arrives
