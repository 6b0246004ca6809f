"""What one message to a user's ClientApp and its reply cost a device, in modelled time."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict

from sidelink_shared.config import fleet
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.offload.steps import Speeds
from sidelink_shared.system.profile import modelled_links_bps
from sidelink_shared.system.world import Conditions
from sidelink_shared.transport import flower, flower_records
from sidelink_shared.transport.orders import Report
from sidelink_shared.transport.timing import Timing

_WORK, _UPLOAD = 0, 1  # the steps of `Conditions`


@dataclass
class Wave:
    """Messages that leave the server together. They share the downlink, which sends each distinct record once."""

    kind: str
    group: str
    start_s: float  # modelled
    sent_at: float  # monotonic
    nodes: set[int] = field(default_factory=set)
    collected: int = 0  # messages whose outcome the ServerApp has been given
    sent_bytes: int = 0
    ends: dict[bytes, int] = field(default_factory=dict)  # by a record's digest, the bytes sent once it is out


@dataclass(eq=False)
class Flight:
    """One message, from its sending until the ServerApp has the outcome."""

    message: Message
    node: int
    wave: Wave
    conditions: Conditions
    absent: bool
    limit_s: float  # after this long the server stops waiting, and the device gives up
    bytes_down: int
    download_s: float
    reply: Message | None = None
    report: Report | None = None  # `trained` stands for any answer
    stuck: bool = False  # the real wait for it ran out
    took_s: float = 0.0  # from the wave's start to the outcome

    @property
    def due_s(self) -> float:
        return self.wave.start_s + self.took_s


class Costs:
    def __init__(self, scenario: Scenario) -> None:
        assert scenario.app
        self._scenario, self._host_flops_per_s = scenario, scenario.app.host_flops_per_s
        self.specs = {flower.FIRST_NODE_ID + spec.index: spec for spec in fleet.devices(scenario)}
        self._links = {node: modelled_links_bps(scenario, spec) for node, spec in self.specs.items()}
        self._broadcast_bps = min(downlink for _, downlink in self._links.values())  # Cai eq. 6
        self._free_s = dict.fromkeys(self.specs, 0.0)  # when each device ends the work that it has

    def send(self, message: Message, wave: Wave, round_: int, limit_s: float, known: dict[int, Any]) -> Flight:
        """`known` spares encoding a record again for each message of one call."""
        node, size, end = message.metadata.dst_node_id, 0, 0
        for name, record in message.content.items():
            if id(record) not in known:
                data = flower_records.encode(RecordDict({name: record}))
                known[id(record)] = (hashlib.sha256(data).digest(), len(data))
            digest, record_bytes = known[id(record)]
            if digest not in wave.ends:
                wave.ends[digest] = wave.sent_bytes = wave.sent_bytes + record_bytes
            size, end = size + record_bytes, max(end, wave.ends[digest])
        wave.nodes.add(node)
        spec = self.specs[node]
        conditions = Conditions(self._scenario, spec, Speeds(spec.flops_per_s, self._links[node][0]), round_, 1)
        download_s = 8 * end / self._broadcast_bps + self._scenario.world.latency_s
        return Flight(message, node, wave, conditions, round_ > 0 and conditions.absent, limit_s, size, download_s)

    def charge(self, flight: Flight, timing: Timing | None) -> None:
        """Settle when the reply is due. Without a timing, the device was still at work when the limit came."""
        spec, start_s, limit_s = self.specs[flight.node], flight.wave.start_s, flight.limit_s
        began_s = max(flight.download_s, self._free_s[flight.node] - start_s)
        compute_s, sending_s = limit_s, 0.0
        if timing:
            compute_s = timing.cpu_s * self._host_flops_per_s / flight.conditions.flops_per_s(_WORK)
        sends_s = began_s + compute_s
        if timing and timing.bytes:
            sending_s = flight.conditions.sending_s(_UPLOAD, start_s + sends_s, 8 * timing.bytes)
        upload_s = sending_s + self._scenario.world.latency_s

        def spent(from_s: float, seconds: float) -> float:
            return max(0.0, min(seconds, limit_s - from_s))

        answer = timing if sends_s + upload_s <= limit_s else None
        flight.stuck, flight.took_s = not timing, min(sends_s + upload_s, limit_s)
        self._free_s[flight.node] = max(self._free_s[flight.node], flight.due_s)
        flight.report = Report(
            status="missed" if not answer else "rejected" if answer.error else "trained",
            samples=0,
            download_s=spent(0.0, flight.download_s),
            compute_s=spent(began_s, compute_s),
            upload_s=spent(sends_s, upload_s),
            energy_j=spec.cpu_power_w * spent(began_s, compute_s) + spec.tx_power_w * spent(sends_s, sending_s),
            measured_compute_s=timing.cpu_s if timing else 0.0,
            bytes_down=flight.bytes_down,
            bytes_up=answer.bytes if answer else 0,
        )
