"""From a scenario to one folder for each host, which holds that host's own data and secrets and nobody else's."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

import tomli_w

from sidelink.deploy import keys, templates
from sidelink.deploy import settings as files
from sidelink.deploy.settings import LOOPBACK, DeviceSettings, EdgeSettings, ServerSettings, Sharing
from sidelink.scenarios import ScenarioLike, load
from sidelink.setup import Setup, set_up
from sidelink_server.record.folder import claim
from sidelink_shared.config import fleet
from sidelink_shared.config.data import TraceFile, trace_path
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.config.job_file import TABLE_KEYS, with_files, with_tables
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.device_file import write_device_file
from sidelink_shared.errors import InputError
from sidelink_shared.transport import tls

FIRST_PORT = 9092
_PORTS_EACH = 3  # the server and the edge have the first three; no two hosts use one port, so any may share a machine


@dataclass(frozen=True)
class Deployment:
    """The folders to copy to the hosts."""

    server: Path
    edge: Path | None
    devices: dict[str, Path]


def deploy(
    scenario: ScenarioLike,
    out: str | Path,
    *,
    server: str = LOOPBACK,
    edge: str | None = None,
    port: int = FIRST_PORT,
    share: bool = False,
) -> Deployment:
    """`server` and `edge` are addresses that devices can reach; the edge's is the server's unless given.

    With `share`, devices are written to share what the scenario lets them. Otherwise they share nothing.
    """
    loaded, edge = load(scenario, {}), edge or server
    _check(loaded, {"--server": server, "--edge": edge}, port)
    setup = set_up(loaded)
    if Path(out).is_file() or any(Path(out).glob("*")):
        raise InputError(f"{out}: already exists, and its keys may be in use; choose a new folder")
    writer = _Writer(setup, claim(Path(out)), ServerSettings(address=server, port=port, superlink_port=port + 1))
    edge_settings = EdgeSettings(address=edge, port=port + 2)
    return Deployment(
        server=writer.server(edge_settings),
        edge=writer.edge(edge_settings) if setup.job.needs_edge else None,
        devices={spec.name: writer.device(spec, edge_settings, share) for spec in setup.devices},
    )


def _check(scenario: Scenario, hosts: dict[str, str], port: int) -> None:
    if scenario.app:
        raise InputError("app: your own Flower project needs no Sidelink on real machines; deploy it with Flower")
    if scenario.runtime.transport == "memory":
        raise InputError('runtime.transport: "memory" keeps a whole run in one process, so it cannot be deployed')
    for option, host in hosts.items():
        try:
            files.checked_host(host)
        except ValueError as error:
            raise InputError(f"{option}: {error}, not {host!r}") from None
    highest = files.LAST_PORT + 1 - _PORTS_EACH * (1 + scenario.device_count)
    if not 1 <= port <= highest:
        raise InputError(f"--port: should be from 1 to {highest} for {scenario.device_count} devices, not {port}")


class _Writer:
    def __init__(self, setup: Setup, root: Path, server: ServerSettings) -> None:
        self._setup, self._job, self._root, self._server = setup, _portable(setup.job), root, server
        self._portable_specs = fleet.devices(self._job.scenario)
        self._authority = keys.Authority()

    def server(self, edge: EdgeSettings) -> Path:
        folder = self._host("server", templates.server_script(self._server))
        self._authority.certify(
            folder, "server", [self._server.address, LOOPBACK, tls.identity(tls.SERVER)], may_call=True
        )
        _write(folder / ServerSettings.FILE, tomli_w.dumps(self._server.model_dump()))
        write_device_file(folder / files.TEST, self._setup.split.test, self._job.shape)
        self._copy_tables(folder, self._setup.devices, TABLE_KEYS)
        for name in (files.APP, files.NODES):
            (folder / name).mkdir()
        # An edge on this host is called on loopback, since the host's address may be a router's.
        beside = edge.address == self._server.address and files.interface(edge.address) in ("::", "0.0.0.0")
        edge_address = files.endpoint(LOOPBACK if beside else edge.address, edge.port) if self._job.needs_edge else ""
        _write(folder / files.APP / "pyproject.toml", templates.flower_app(edge_address))
        return folder

    def edge(self, settings: EdgeSettings) -> Path:
        folder = self._host("edge", templates.start_script(["sidelink", "edge", "."]))
        self._authority.certify(folder, "edge", [tls.identity("edge")], may_call=False)
        _write(folder / EdgeSettings.FILE, tomli_w.dumps(settings.model_dump()))
        return folder

    def device(self, spec: DeviceSpec, edge: EdgeSettings, share: bool) -> Path:
        port = self._server.port + _PORTS_EACH * (1 + spec.index)
        settings = DeviceSettings(
            name=spec.name,
            data=Path(files.DATA),
            server=self._server.address,
            edge=edge.address if self._job.needs_edge else None,
            edge_port=edge.port,
            peer_port=port,
            device_port=port + 1,
            supernode_port=port + 2,
            sharing=_as_in_scenario(spec) if share else Sharing(private_fraction=spec.private_fraction),
        )
        script = templates.device_script(settings, self._server.port, self._job.scenario.runtime.heartbeat_timeout_s)
        folder = self._host(spec.name, script)
        self._authority.certify(folder, "device", [tls.identity(spec.name)], may_call=True)
        keys.write_node_keys(folder, self._root / "server" / files.NODES / f"{spec.name}.pem")
        _write(folder / DeviceSettings.FILE, templates.device_settings(settings))
        write_device_file(folder / files.DATA, self._setup.split.shards[spec.index], self._job.shape)
        self._copy_tables(folder, [spec], ["uplink_trace", "downlink_trace"])
        return folder

    def _copy_tables(self, folder: Path, specs: Iterable[DeviceSpec], keys: Sequence[str]) -> None:
        copies = {
            folder / trace_path(getattr(self._portable_specs[spec.index], key)): trace_path(source)
            for spec in specs
            for key in keys
            if isinstance(source := getattr(spec, key), Path | TraceFile)
        }
        for copy, original in copies.items():
            _copy(original, copy)

    def _host(self, name: str, script: str) -> Path:
        """What every host gets: its start script, the job, and the user's own code and network."""
        folder, scenario = self._root / name, self._job.scenario
        folder.mkdir(mode=0o700)
        _write(folder / "start.sh", script)
        (folder / "start.sh").chmod(0o700)
        _copy_code(scenario, folder / files.CODE)
        if network := scenario.edge.network:
            shutil.copyfile(network, folder / files.NETWORK)
        code = (Path(files.CODE),) if scenario.python_path else ()
        _write(folder / files.JOB, with_files(self._job, code, network and Path(files.NETWORK)).model_dump_json())
        return folder


def _portable(job: Job) -> Job:
    """Each table keeps its name, which tells its format, and gets a numbered folder within a host's."""
    numbers: dict[Path, int] = {}

    def moved(path: Path) -> Path:
        each = "{device}" if "{device}" in str(path.parent) else ""
        return Path(files.TABLES, str(numbers.setdefault(path, len(numbers))), each, path.name)

    return with_tables(job, moved)


def _as_in_scenario(spec: DeviceSpec) -> Sharing:
    return Sharing(
        lends_to="anyone" if spec.lends_to is None else spec.lends_to,
        uses_edge=spec.uses_edge,
        shares_label_counts=spec.shares_label_counts,
        private_fraction=spec.private_fraction,
    )


def _copy_code(scenario: Scenario, target: Path) -> None:
    """The modules and packages that the scenario names, unless they are installed. Only their .py files travel."""
    for module in scenario.own_modules:
        if found := PathFinder.find_spec(module, [str(entry) for entry in scenario.python_path]):
            source = Path(next(iter(found.submodule_search_locations or [str(found.origin)])))
            for path in list(source.rglob("*.py")) if source.is_dir() else [source]:
                _copy(path, target / path.relative_to(source.parent))


def _copy(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, copy)


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")
