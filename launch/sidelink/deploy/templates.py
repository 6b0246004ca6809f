"""The text files of a deployment: start scripts, settings and the Flower app."""

import importlib.metadata
import shlex
from pathlib import Path

import tomli_w

from sidelink.deploy import settings as files
from sidelink.deploy.settings import LOOPBACK, DeviceSettings, ServerSettings, endpoint
from sidelink_shared.transport import tls

CONNECTION = "sidelink"  # the SuperLink's name in Flower's configuration
PATIENCE_S = 120.0

_START = """\
#!/bin/sh
# Starts this host's part of a Sidelink deployment. If one process ends, or on Ctrl-C, all of them end.
cd -- "$(dirname -- "$0")" || exit 1
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1
export FLWR_HOME="$PWD/{home}" FLWR_LOG_LEVEL="${{FLWR_LOG_LEVEL:-WARNING}}" GRPC_VERBOSITY=NONE no_proxy='*'
export OMP_NUM_THREADS="${{OMP_NUM_THREADS:-1}}" PYTHONUNBUFFERED=1
export GRPC_DNS_RESOLVER=native  # the system's, which also knows .local names
{exports}ulimit -Sn "$(ulimit -Hn)" 2>/dev/null  # every connection takes a descriptor
command -v sidelink >/dev/null || {{ echo "error: sidelink is not on PATH; activate its environment" >&2; exit 2; }}

pids=
start() {{ "$@" & pids="$pids $!"; }}
trap 'trap "" INT TERM HUP; kill $pids 2>/dev/null; kill -CONT $pids 2>/dev/null; wait' EXIT
trap 'exit 130' INT TERM HUP

{commands}

while sleep 1; do
    for pid in $pids; do kill -0 "$pid" 2>/dev/null || exit 1; done
done
"""

_SMALL_PIECES = """\
# Flower allows 30 s for each piece of an upload, and sends two at once. This size gets through at 100 kbit/s.
export FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE=131072
"""

_DEVICE = """\
# This device's own settings. The server cannot change them. Start the device again after an edit.
{name}
# Its samples: a .npz with x and y, or a .csv with the data set's columns.
{data}
# Where other devices reach it. Without this key, its address on the route to the server.
# address = "192.168.1.20"

# These must agree with start.sh and with the other hosts.
{network}

[sharing]
# Who may borrow its raw samples: [] for nobody, a list of device names, or "anyone".
{lends_to}
# Whether its raw samples may go to the edge.
{uses_edge}
# Whether the server may learn how many samples of each label it holds.
{shares_label_counts}
# The share of its samples that stays here whatever is allowed above.
{private_fraction}
"""


def start_script(*commands: list[str], exports: str = "") -> str:
    lines = (shlex.join(["start", *command]).replace(" --", " \\\n    --") for command in commands)
    return _START.format(home=files.FLOWER_HOME, exports=exports, commands="\n".join(lines))


def server_script(server: ServerSettings) -> str:
    superlink = ["flower-superlink", "--host", LOOPBACK, "--port", str(server.superlink_port)]
    superlink += ["--ssl-ca-certfile", tls.AUTHORITY, "--ssl-certfile", tls.CERTIFICATE, "--ssl-keyfile", tls.KEY]
    return start_script([*superlink, "--enable-supernode-auth"], ["sidelink", "gate", "."])


def device_script(device: DeviceSettings, server_port: int, heartbeat_timeout_s: float) -> str:
    config = f'device="{LOOPBACK}:{device.device_port}" secret-file="{files.SECRET}"'
    supernode = ["flower-supernode", "--superlink", endpoint(device.server, server_port)]
    supernode += ["--root-certificates", tls.AUTHORITY, "--auth-supernode-private-key", files.NODE_KEY]
    supernode += ["--host", LOOPBACK, "--port", str(device.supernode_port)]
    supernode += ["--isolation", "process", "--superexec-auth-secret-file", files.SECRET]
    supernode += ["--node-config", f"{config} heartbeat-timeout-s={heartbeat_timeout_s}"]
    return start_script(["sidelink", "device", "."], supernode, ["sidelink", "relay", "."], exports=_SMALL_PIECES)


def device_settings(device: DeviceSettings) -> str:
    values = device.model_dump(mode="json", exclude_none=True)
    commented = {"name": values.pop("name"), "data": values.pop("data"), **values.pop("sharing")}
    lines = {key: tomli_w.dumps({key: value}).strip() for key, value in commented.items()}
    return _DEVICE.format(network=tomli_w.dumps(values).strip(), **lines)


def flower_app(edge: str) -> str:
    """It names installed modules and holds no code. Paths are relative to the server's folder.

    `edge` is where the server calls the edge, or empty.
    """
    project = {
        "name": "sidelink-run",
        "version": importlib.metadata.version("sidelink"),
        "description": "One Sidelink scenario",
        "license": "MIT",
    }
    components = {"serverapp": "sidelink_server.app:app", "clientapp": "sidelink_client.app:app"}
    config = {"job": files.JOB, "test": files.TEST, "out": "", "resume": False, "patience-s": PATIENCE_S}
    config |= {"edge": edge, "digests": "{}", "commanded-at": 0.0}
    app = {"publisher": "sidelink", "components": components, "config": config}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})


def flower_connections(folder: Path, server: ServerSettings) -> str:
    """Flower wants an absolute path here, so this is written on the server itself."""
    superlink = {
        "address": endpoint(LOOPBACK, server.superlink_port),
        "root-certificates": str(folder.absolute() / tls.AUTHORITY),
    }
    return tomli_w.dumps({"superlink": {"default": CONNECTION, CONNECTION: superlink}})
