"""Calls to a SuperNode and a SuperLink on this host. Like `flower.py`, it holds private names of flwr."""

import time
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.control_pb2 import RegisterNodeRequest
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_ACQUIRE = frozenset({"/flwr.proto.Runtime/AcquireTask"})
_OBJECT_WAIT_S, _OBJECT_TRIES = 0.02, 50

# Answers of the Fleet API that send a SuperNode to sleep, for three seconds and for one.
NOT_YET = {
    "/v1/fleet/pull-messages": PullMessagesResponse().SerializeToString(),
    "/v1/fleet/pull-object": PullObjectResponse(object_found=True).SerializeToString(),
}


class _Task(RuntimeHttpClient):
    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:
        """A message is offered before its parts have arrived, and Flower would wait a second for each."""
        for _ in range(_OBJECT_TRIES):
            if (response := super().PullObject(request)).object_available or not response.object_found:
                break
            time.sleep(_OBJECT_WAIT_S)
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
        with _Task.from_server_address(self._address, True, None, interceptors=[bearer]) as task:
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(task))
            heartbeat.start()
            try:
                message, context, _, _ = pull_task_input(task)
                push_message(task, app(message, context), context)
            finally:
                heartbeat.stop()
            push_task_output(task, context, SubStatus.COMPLETED, "")
        return True


def register_nodes(address: str, authority: Path, public_keys: list[bytes]) -> None:
    """What `flwr supernode register` does, without a process for each key. The keys are in PEM."""
    with ControlHttpClient.from_server_address(address, False, authority.read_bytes(), interceptors=[]) as control:
        for key in public_keys:
            control.RegisterNode(RegisterNodeRequest(public_key=key))
