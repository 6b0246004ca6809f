"""Calls to a SuperNode and a SuperLink on this host. Like `flower.py`, it holds private names of flwr."""

import contextlib
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import httpx
from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import ListNodesRequest, ListRunsRequest, RegisterNodeRequest, StopRunRequest
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import ConfirmMessageReceivedResponse, PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import (
    AcquireTaskRequest,
    PullAppMessagesRequest,
    PullAppMessagesResponse,
    SendTaskHeartbeatRequest,
)
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.error import FlowerError
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_ACQUIRE = frozenset({"/flwr.proto.Runtime/AcquireTask"})
_CONTROL_TIMEOUT_S = 30.0
_FAILED_CALL = (httpx.HTTPError, FlowerError)
_PART_WAIT_S, _LONGEST_PART_WAIT_S = 0.02, 0.5

# Answers of the Fleet API that send a SuperNode to sleep, for three seconds and for one.
NOT_YET = {
    "/v1/fleet/pull-messages": PullMessagesResponse().SerializeToString(),
    "/v1/fleet/pull-object": PullObjectResponse(object_found=True).SerializeToString(),
}

# What a SuperNode is told in place of "the run has stopped", if that finds it in the middle of a download. Told the
# truth, it leaves the message half received, and its ClientApp waiting for the rest, or its replies one step behind.
STOPPED = {
    "/v1/fleet/pull-object": PullObjectResponse(object_found=False).SerializeToString(),
    "/v1/fleet/confirm-message-received": ConfirmMessageReceivedResponse().SerializeToString(),
}


class _Task(RuntimeHttpClient):
    """A task is offered before its message has arrived. These calls wait for as long as the SuperNode downloads it.

    Flower would sleep up to ten seconds between looks, and give up on a slow link.
    """

    def PullMessages(self, request: PullAppMessagesRequest) -> PullAppMessagesResponse:
        while not (response := super().PullMessages(request)).messages_list:
            time.sleep(_PART_WAIT_S)
        return response

    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:
        began = time.monotonic()
        while (response := super().PullObject(request)).object_found and not response.object_available:
            time.sleep(min(_PART_WAIT_S * (1 + time.monotonic() - began), _LONGEST_PART_WAIT_S))
        return response


class SuperNode:
    """The Runtime API of a SuperNode that was started with `--isolation process`."""

    def __init__(self, address: str, secret: bytes) -> None:
        self._address = address
        signer = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=_ACQUIRE)
        self._tasks = RuntimeHttpClient.from_server_address(address, True, None, interceptors=[signer])

    def answer_next(self, app: Callable[[Message, Context], Message]) -> bool:
        """Give the next message to `app`, if one waits. The code that the server sent with it is never unpacked."""
        offer = self._tasks.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP]))
        if not offer.token:
            return False
        bearer = RuntimeTokenHttpInterceptor(offer.token)
        try:
            with _Task.from_server_address(self._address, True, None, interceptors=[bearer]) as task, _beating(task):
                message, context, _, _ = pull_task_input(task)
                push_message(task, app(message, context), context)
                push_task_output(task, context, SubStatus.COMPLETED, "")
        except httpx.HTTPStatusError, FlowerError, ObjectPullError:
            print("dropped a message that did not arrive whole, as when its run is stopped", file=sys.stderr)
        return True


@contextlib.contextmanager
def _beating(task: _Task) -> Iterator[None]:
    """Keep a task alive. If the SuperNode has ended it, the task's own next call says so."""

    def beat() -> bool:
        with contextlib.suppress(*_FAILED_CALL):
            task.SendTaskHeartbeat(SendTaskHeartbeatRequest())
        return True

    heartbeat = HeartbeatSender(beat)
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop()


class SuperLink(ControlHttpClient):
    """The Control API, without a `flwr` process for each call. Keys are in PEM."""

    @classmethod
    def at(cls, address: str, authority: Path) -> Self:
        """The address is this host's own, so no proxy that the environment names is used."""
        trust = ssl.create_default_context(cafile=authority)
        superlink = cls(f"https://{address}", verify=trust)
        superlink._client = httpx.Client(verify=trust, timeout=_CONTROL_TIMEOUT_S, trust_env=False)
        return superlink

    def register(self, public_key: bytes) -> None:
        self.RegisterNode(RegisterNodeRequest(public_key=public_key))

    def online_keys(self) -> set[bytes]:
        """None are online if the SuperLink has ended."""
        try:
            nodes = self.ListNodes(ListNodesRequest()).nodes_info
        except _FAILED_CALL:
            return set()
        return {node.public_key for node in nodes if node.status == NodeStatus.ONLINE}

    def stop_runs_with(self, key: str, value: object) -> None:
        """Stop the runs that were started with this setting, unless they or the SuperLink have ended."""
        with contextlib.suppress(*_FAILED_CALL):
            for run in map(run_from_proto, self.ListRuns(ListRunsRequest()).run_dict.values()):
                if run.override_config.get(key) == value:
                    self.StopRun(StopRunRequest(run_id=run.run_id))
