"""Links between machines: slow ones, frozen ones, many at once, and IPv6."""

import contextlib
import http.client
import http.server
import resource
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from deployed import free_ports
from sidelink.deploy import gate
from sidelink.deploy.settings import ServerSettings
from sidelink.deploy.writing import deploy
from sidelink_shared.transport import rpc, tls
from sidelink_shared.transport.peer_pb2 import DESCRIPTOR
from sidelink_shared.transport.samples_pb2 import Filler
from slow_link import SlowLink
from support import small_scenario

PEER = DESCRIPTOR.services_by_name["Peer"]
TIMEOUT_S = 1.0
BPS = 8 * rpc.CHUNK_BYTES / (3 * TIMEOUT_S)  # a chunk takes three heartbeat timeouts


@pytest.fixture(scope="module")
def written(blobs_file, tmp_path_factory):
    return deploy(small_scenario(blobs_file), tmp_path_factory.mktemp("links") / "out", port=free_ports())


@contextlib.contextmanager
def peer(written, answer=rpc.echo):
    """A device's service behind a slow link, and a call to it from another device."""
    here, there = (tls.MutualTls.read(written.devices[name]) for name in ("slow-0", "fast-0"))
    options = rpc.options(TIMEOUT_S, 2 * rpc.CHUNK_BYTES)
    service = rpc.Service(PEER, {"Lend": answer, "Probe": answer}, "owner", there, rpc.LOOPBACK, options)
    caller = rpc.Caller(here, options)
    with SlowLink(int(service.address.rpartition(":")[2]), BPS) as link:
        yield link, lambda filler: caller.call(link.address, "fast-0", PEER.methods_by_name["Probe"], filler)
    service.stop()


def test_a_message_may_take_longer_than_the_heartbeat_timeout_in_either_direction(written):
    with peer(written) as (_, call), peer(written) as (_, other), ThreadPoolExecutor() as pool:
        upload = pool.submit(call, Filler(data=bytes(rpc.CHUNK_BYTES), reply_bytes=1))
        download = pool.submit(other, Filler(reply_bytes=rpc.CHUNK_BYTES))
        assert (len(upload.result().data), len(download.result().data)) == (1, rpc.CHUNK_BYTES)


def test_a_peer_that_freezes_in_the_middle_of_a_call_is_noticed_and_can_return(written):
    def answer(filler):
        if filler.data:
            link.flowing.clear()
        return rpc.echo(filler)

    with peer(written, answer) as (link, call):
        with pytest.raises(grpc.RpcError) as failure:
            call(Filler(data=b"freeze"))
        assert rpc.describe(failure.value) == "no connection"
        link.flowing.set()
        assert len(call(Filler(reply_bytes=5)).data) == 5


class _SuperLink(http.server.BaseHTTPRequestHandler):
    """Answers with as many bytes as the request says."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        size = int(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-length", str(size))
        self.end_headers()
        self.wfile.write(bytes(size))


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextlib.contextmanager
def gated(written):
    """The gate in front of a stand-in for the SuperLink, and its port."""
    settings = ServerSettings.read(written.server)
    superlink = http.server.ThreadingHTTPServer(("127.0.0.1", settings.superlink_port), _SuperLink)
    superlink.socket = tls.server_context(written.server).wrap_socket(superlink.socket, server_side=True)
    front = gate.Gate(written.server, settings)
    front.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 14)  # as small as on a real slow link
    with serving(superlink), serving(front) as port:
        yield port


def download(written, port, sizes):
    trust = ssl.create_default_context(cafile=written.server / tls.AUTHORITY)
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
        for size in sizes:
            connection.request("POST", "/v1/fleet/pull-object", str(size))
            yield len(connection.getresponse().read())


def test_the_gate_serves_a_download_that_outlasts_its_timeout(written, monkeypatch):
    monkeypatch.setattr(gate, "_SILENCE_S", TIMEOUT_S)
    with gated(written) as port, SlowLink(port, 2 * BPS) as link:
        assert list(download(written, link.port, [2 << 20])) == [2 << 20]


def test_the_gate_serves_past_descriptor_1023(written):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1024):
            stack.enter_context(socket.socket())
        assert list(download(written, stack.enter_context(gated(written)), [10, 20])) == [10, 20]


_REACH_BY_NAME = """
import socket, sys
from pathlib import Path
from sidelink.deploy import gate, hosts, settings

for name in ("six.test", "four.test"):
    with gate.Gate(Path(sys.argv[1]), settings.ServerSettings(address=name, port=9092, superlink_port=9093)):
        with socket.create_connection((name, 9092)):
            print(hosts._address_towards(name, 9092))
"""


def test_a_server_is_found_by_a_name_of_either_ip_version(written, tmp_path):
    """In a network namespace with nothing but loopback, and with its own /etc/hosts."""
    (tmp_path / "hosts").write_text("::1 six.test\n127.0.0.1 four.test\n")
    enclosed = [
        "sh",
        "-c",
        'exec unshare -rnm sh -c \'mount --bind "$0" /etc/hosts && ip link set lo up && "$@"\' "$0" "$@"',
    ]
    enclosed.append(tmp_path / "hosts")
    if subprocess.run([*enclosed, "test", "-e", "/proc/net/if_inet6"], capture_output=True, check=False).returncode:
        pytest.skip("needs unshare, ip and IPv6")
    done = subprocess.run(
        [*enclosed, sys.executable, "-c", _REACH_BY_NAME, written.server], capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["::1", "127.0.0.1"], done.stderr
