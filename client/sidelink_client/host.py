"""What the devices of one process have in common: the learning code, the edge policy and the network."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sidelink_client.lending.peer import PeerService
from sidelink_shared.config.job import Job
from sidelink_shared.learning.descent import Descended, Learner
from sidelink_shared.learning.payload import Payloads
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.transport import chunks
from sidelink_shared.transport.network import Network
from sidelink_shared.transport.orders import Train


class Host:
    def __init__(
        self,
        job: Job,
        learner: Learner,
        names: list[str],
        network: Network,
        edge_address: str | None,
        advertised: str | None = None,
    ) -> None:
        """Peers are told to call `advertised`, if that differs from the address on which it listens."""
        scenario = job.scenario
        self.job, self.learner, self.edge_address = job, learner, edge_address
        self.payloads = Payloads(scenario, learner.trained)
        self.policy = load_policy(scenario)
        self.caller = network.caller(chunks.max_message_bytes(job.shape) + 2 * learner.initial_weights.nbytes)
        #: The outcome of an order's steps, if they have been taken already on a spare core.
        self.foreseen: Callable[[Train], Descended | None] = lambda order: None
        self.edge_calls = ThreadPoolExecutor(len(names))
        self.peers = None if scenario.d2d.policy == "off" else PeerService(job, names, network)
        self.address = (advertised or self.peers.server.address) if self.peers else ""
