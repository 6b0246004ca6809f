"""What the devices of one process have in common: the model's code, the edge policy and the network."""

from concurrent.futures import ThreadPoolExecutor

from sidelink_client.lending.peer import PeerService
from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.learning.models import build_model
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.access import Access


class Host:
    def __init__(
        self,
        job: Job,
        names: list[str],
        access: Access,
        edge_address: str | None,
        listen: str = rpc.LOOPBACK,
        advertised: str | None = None,
    ) -> None:
        """Peers are told to call `advertised`, if that differs from the address on which it listens."""
        scenario = job.scenario
        self.job, self.edge_address = job, edge_address
        self.model = build_model(scenario, job.shape)
        self.initial_weights = self.model.initial_weights(seeds.stream(scenario.seed, "weights"))
        self.policy = load_policy(scenario)
        largest_reply = chunks.max_message_bytes(job.shape) + 2 * self.initial_weights.nbytes
        self.caller = rpc.Caller(access, rpc.options(scenario.runtime.heartbeat_timeout_s, largest_reply))
        self.edge_calls = ThreadPoolExecutor(len(names))
        self.peers = None if scenario.d2d.policy == "off" else PeerService(job, names, access, listen)
        self.address = (advertised or self.peers.server.address) if self.peers else ""
