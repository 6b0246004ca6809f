"""Hosts in network namespaces, with links limited by `tc tbf` and CPUs by `cpulimit`. It needs root."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

SERVER = "server"  # stays in the namespace of the script itself
SCRATCH = Path("/run")  # a private tmpfs, once the script is enclosed
_TOOLS = {"ip": "iproute2", "tc": "iproute2", "cpulimit": "cpulimit", "unshare": "util-linux", "setpriv": "util-linux"}
_ENCLOSED = "SIDELINK_TESTBED"
_READY_S = 120


def enclose() -> None:
    """Start this script again, as the first process of new process, mount and network namespaces.

    However either copy ends, even by SIGKILL, the kernel removes every process, namespace and scratch file in them.
    """
    if _ENCLOSED in os.environ and os.getpid() == 1:
        _call(f"mount -t tmpfs scratch {SCRATCH}")
        return
    if missing := sorted({package for tool, package in _TOOLS.items() if not shutil.which(tool)}):
        sys.exit(f"install these packages first: {' '.join(missing)}")
    if os.geteuid():
        sys.exit("only root can make network namespaces")
    wrapper = "setpriv --pdeathsig KILL unshare --net --pid --mount-proc --kill-child"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {_ENCLOSED: "1", "PATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    sys.exit(subprocess.call([*wrapper.split(), sys.executable, *sys.argv], env=environment))


def connect(devices: list[str], uplink_bps: float, d2d_bps: float) -> str:
    """Give every pair of hosts a link of its own, as the radio model does, and return the server's address."""
    hosts = [SERVER, *devices]
    address = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, 1)}
    inside = {host: "" if host == SERVER else f"-n {host}" for host in hosts}
    for host in hosts:
        if host != SERVER:
            _call(f"ip netns add {host}")
        _call(f"ip {inside[host]} link set lo up")
    for first, second in itertools.combinations(hosts, 2):
        _call(f"ip {inside[first]} link add to-{second} type veth peer name to-{first} netns {second}")
        shape = f"tbf rate {uplink_bps if first == SERVER else d2d_bps:.0f}bit burst 4kb latency 200ms"
        for here, there in ((first, second), (second, first)):
            _call(f"ip {inside[here]} address add {address[here]} peer {address[there]} dev to-{there}")
            _call(f"ip {inside[here]} link set to-{there} up")
            _call(f"tc {inside[here]} qdisc add dev to-{there} root {shape}")
    return address[SERVER]


@contextlib.contextmanager
def running(deployment: Path, cpu_percent: Mapping[str, int], logs: Path) -> Iterator[None]:
    """Run each host's own start script. Only `sidelink device` is limited, so Flower takes none of its share."""
    with contextlib.ExitStack() as stack:
        for names in ([SERVER, "edge"], list(cpu_percent)):
            scripts = {}
            for name in names:
                enter = ["ip", "netns", "exec", name] if name in cpu_percent else []
                scripts[name] = _start(stack, [*enter, str(deployment / name / "start.sh")], logs / f"{name}.log")
            for name, script in scripts.items():
                _wait_until_ready(script, logs / f"{name}.log")
        for name, percent in cpu_percent.items():
            device = next(child for child in psutil.Process(scripts[name].pid).children() if _is_device(child))
            _start(stack, ["cpulimit", "-z", "-l", str(percent), "-p", str(device.pid)], logs / f"{name}-limit.log")
        yield


def _is_device(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):  # a start script runs a new `sleep` every second
        return process.name() == "sidelink" and "device" in process.cmdline()
    return False


def _start(stack: contextlib.ExitStack, command: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("wb") as file:
        process = stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file))
    stack.callback(process.terminate)
    return process


def _wait_until_ready(script: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _READY_S
    while "is ready" not in log.read_text():
        if script.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"a host did not start; see {log}")
        time.sleep(0.2)


def _call(command: str) -> None:
    subprocess.run(command.split(), check=True)
