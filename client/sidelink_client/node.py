"""The client's end of the local grid: one stream to the server for all the nodes of a process."""

import queue
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import grpc
from flwr.app import Context, Message

from sidelink_shared.config.scenario import Runtime
from sidelink_shared.transport import flower, rpc
from sidelink_shared.transport.access import Access
from sidelink_shared.transport.grid_pb2 import DESCRIPTOR, Envelope, Frame

App = Callable[[Message, Context], Message]

_JOIN = rpc.method_path(DESCRIPTOR.services_by_name["Grid"].methods_by_name["Join"])
_REDIAL_S = 0.2


class Nodes:
    def __init__(self, app: App, contexts: list[Context], runtime: Runtime, in_turn: bool = False) -> None:
        """`in_turn` takes messages one at a time on any clock, and sends each reply before it starts the next."""
        self._app, self._runtime, self._in_turn = app, runtime, in_turn
        self._contexts = {context.node_id: context for context in contexts}
        # Devices that wait for a clock need a thread each. The others go quickest one after another.
        paced = len(contexts) > 1 and runtime.clock != "virtual" and not in_turn
        self._pool = ThreadPoolExecutor(len(contexts)) if paced else None

    def serve(self, address: str, access: Access) -> NoReturn:
        """Answer the server's messages, and join again whenever the stream breaks."""
        flower.take_identity(min(self._contexts))
        options = rpc.options(self._runtime.heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)
        while True:
            outbox: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
            outbox.put(Frame(nodes=list(self._contexts)))
            with access.channel(address, "server", options) as channel:
                join = channel.stream_stream(_JOIN, Frame.SerializeToString, Frame.FromString)
                try:
                    self._answer_all(join(iter(outbox.get, None), metadata=access.metadata), outbox.put)
                except grpc.RpcError as error:
                    print(f"the server has finished or is out of reach: {rpc.describe(error)}", flush=True)
            outbox.put(None)
            time.sleep(_REDIAL_S)

    def _answer_all(self, frames: Iterator[Frame], send: Callable[[Frame], None]) -> None:
        def answer(request: Envelope) -> None:
            send(Frame(envelopes=[self._reply(request)]))

        for frame in frames:
            if self._pool:
                for request in frame.envelopes:
                    self._pool.submit(answer, request)
            elif self._in_turn:
                for request in frame.envelopes:
                    answer(request)
            else:
                for batch in flower.frames(map(self._reply, frame.envelopes)):
                    send(batch)

    def _reply(self, request: Envelope) -> Envelope:
        try:
            return flower.seal_reply(request, self._app(flower.open_request(request), self._contexts[request.node]))
        except Exception as error:
            traceback.print_exc()
            return flower.failed(request, flower.APP_FAILED, f"{type(error).__name__}: {error}")
